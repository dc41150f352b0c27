"""From a pool of features to a finished model, by the functions that the workflow's stages call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from frozencal.analysis.building import build_model, runs_to_export
from frozencal.analysis.choosing import choose_candidate
from frozencal.analysis.finalists import UNINFORMATIVE, beats_class_shares
from frozencal.analysis.predict import SetUse, in_memory, predict
from frozencal.analysis.scoring import score_study
from frozencal.calibrators.registry import CALIBRATORS
from frozencal.config.layers import preset
from frozencal.decisions.classifier import Classifier
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding
from frozencal.heads.registry import Solver
from frozencal.methods.declarations import built_in_methods
from frozencal.probing.folds import USUAL_SEEDS
from frozencal.probing.methods import find_method
from frozencal.probing.train import train_probes
from frozencal.records.arrays import Array
from frozencal.records.decisions import Policy
from frozencal.records.features import FeatureSet
from frozencal.records.methods import Method
from frozencal.records.recipe import Conditioning, Grid, Recipe
from frozencal.records.results import Candidate
from frozencal.records.studies import AnalysisSettings, Study


@dataclass(frozen=True)
class TrainedProbe:
    classifier: Classifier
    chosen: Candidate
    candidates: Sequence[Candidate]
    reason: str
    warnings: Sequence[Finding]


def train_on_folds(
    pool: FeatureSet,
    *,
    methods: Sequence[str] | None,
    grids: Mapping[str, Grid],
    recipe: Recipe,
    calibrators: Sequence[str],
    policy: Policy,
    zero_shot: Array | None,
    device: str,
    memory_mb: float,
) -> TrainedProbe:
    """`methods` default to the converged heads, and `grids` to the workflow's."""
    known = built_in_methods("probing")
    if methods is None:
        methods = [name for name, method in known.items() if method.role == "converged"]
    found = {name: find_method(name) for name in methods}
    heads = [name for name, each in found.items() if isinstance(each, Solver)]
    known |= {name: Method(name, name, role="converged") for name in heads if name not in known}
    _require_known("conditioning", [recipe.conditioning], get_args(Conditioning))
    _require_known(
        "calibrator", calibrators, [k for k in CALIBRATORS if not CALIBRATORS[k].needs_new_classes]
    )
    _require_known("method", list(grids), methods)
    if zero_shot is not None and not any(known[name].mixes for name in heads):
        raise InputError("None of these methods uses zero_shot. Leave methods at its default.")
    study = Study(track="probing", dataset="", backbone="", folds=True, methods=known)
    settings = AnalysisSettings(calibrators=calibrators)
    folds = _folds_of_seeds(np.unique(pool.examples.folds).tolist())

    trained, selection = train_probes(
        pool,
        pool,
        methods=methods,
        folds_of_seeds=folds,
        grids=_with_default_grids(grids, [name for name in methods if name not in heads]),
        recipe=recipe,
        guard="none",  # an estimator always fits, and warns below if it learned nothing
        zero_shot=zero_shot,
        device=device,
        memory_mb=memory_mb,
    )
    if not trained.heads:
        raise InputError(" ".join(["No method has a result.", *map(str, selection.warnings)]))
    uses = [SetUse(eval_set="val", fold=fold, runs={"seed": seed}) for seed, fold in folds.items()]
    blocks = [in_memory(predict(trained, pool, use)) for use in uses]
    results = score_study(study, blocks, settings, trained.warnings)
    winner = choose_candidate(study, results, blocks, settings.alpha)
    group = runs_to_export(study, winner.candidate, blocks)
    model = build_model(group, winner.candidate.calibrator, trained, pool, pool, policy)

    warnings = [*results.warnings, *winner.warnings]
    if not beats_class_shares(winner, pool.examples.labels):
        warnings.append(UNINFORMATIVE)
    if model.classifier.promise.threshold is None:
        warnings.append(model.classifier.promise.as_caution())
    return TrainedProbe(model.classifier, winner.candidate, winner.rivals, winner.reason, warnings)


def _require_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            raise InputError(f'There is no {kind} "{name}"{hint}. Choose from: {", ".join(known)}.')


def _folds_of_seeds(folds: Sequence[int]) -> dict[int, int]:
    """The workflow's default seeds take the first folds."""
    seeds = [*USUAL_SEEDS, *(max(USUAL_SEEDS) + 1 + step for step in range(len(folds)))]
    return dict(zip(seeds, folds, strict=False))


def _with_default_grids(grids: Mapping[str, Grid], swept: Sequence[str]) -> dict[str, Grid]:
    defaults = preset("defaults")["probing"]
    rates = {"lr": [float(rate) for rate in defaults["learning_rates"]]}
    return {
        **grids,
        **{
            name: rates | defaults["grids"].get(name, {}) | dict(grids.get(name, {}))
            for name in swept
        },
    }
