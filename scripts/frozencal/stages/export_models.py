"""Write each recommended classifier as a folder that needs nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from frozencal.backbones.weights import read_weights
from frozencal.data.manifest import read_manifest
from frozencal.features import read_features
from frozencal.files import file_digest
from frozencal.model.classifier import Classifier
from frozencal.model.folder import BackboneCard, Card, FeatureLayout, write_model
from frozencal.model.recommendation import Recommendation, read_recommendations
from frozencal.registry import load_plugins
from frozencal.stages.built_models import read_built_model


@dataclass(frozen=True, kw_only=True)
class StudyFiles:
    """What it takes to serve a study's model."""

    finalist: str
    features: str  # any of its sets, for their widths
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
        built = read_built_model(study.finalist)
        assert built
        card = _card(recommendation, built.classifier, study)
        folder = Path(output, recommendation.model)
        write_model(folder, built.classifier, card, study.weights, overwrite=True)


def _card(recommendation: Recommendation, classifier: Classifier, study: StudyFiles) -> Card:
    features = read_features(study.features)
    card = Card(
        dataset=recommendation.dataset,
        track=recommendation.track,
        method=recommendation.method,
        reason=recommendation.reason,
        backbone=BackboneCard(name=recommendation.backbone),
        features=FeatureLayout(
            width=classifier.head.weight.shape[1],
            final_width=features.final_width,
            middle_width=features.values.shape[-1] - features.final_width,
            normalize=study.normalize,
        ),
        class_names=list(features.class_names),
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
