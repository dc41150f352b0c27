"""Write each recommended classifier as a folder that needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from frozencal.backbones.weights import read_weights
from frozencal.data.manifest import read_manifest
from frozencal.files import file_digest
from frozencal.model.folder import BackboneCard, Card, write_model
from frozencal.model.model import load_model
from frozencal.model.recommendation import Recommendation, read_recommendations
from frozencal.registry import load_plugins


@dataclass(frozen=True, kw_only=True)
class StudyFiles:
    """What it takes to serve a study's model."""

    model: str
    manifest: str | None = None
    weights: str | None = None  # None for precomputed features
    options: dict[str, Any] = field(default_factory=dict)
    miniature: bool = False
    normalize: bool = False


def run(
    output: str, *, tables: str, studies: Mapping[str, StudyFiles], plugins: Sequence[str] = ()
) -> None:
    load_plugins(plugins)
    Path(output).mkdir(parents=True, exist_ok=True)
    for recommendation in read_recommendations(tables).recommendations:
        if (study := studies.get(recommendation.study)) is None:
            continue  # a user's own predictions have no head to serve
        model = load_model(study.model)
        model.about = _for_serving(model.about, recommendation, study)
        write_model(Path(output, recommendation.model), model, study.weights, overwrite=True)


def _for_serving(card: Card, recommendation: Recommendation, study: StudyFiles) -> Card:
    """With the test scores, and with how images become features."""
    card = replace(
        card,
        reason=recommendation.reason,
        features=replace(card.features, normalize=study.normalize),
        scores={"validation": recommendation.validation, "test": recommendation.test},
    )
    if study.manifest:
        card = replace(card, rendering=read_manifest(study.manifest).rendering)
    if not study.weights:
        return card
    weights = read_weights(study.weights)
    backbone = BackboneCard(
        name=recommendation.backbone,
        library=weights.library,
        model=weights.model,
        sha256=file_digest(study.weights),
        options=study.options,
        miniature=study.miniature,
    )
    preprocessing = weights.preprocessing.with_options(study.options)
    return replace(card, backbone=backbone, preprocessing=preprocessing)
