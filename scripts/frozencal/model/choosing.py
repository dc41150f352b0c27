"""Choose a study's best candidate by NLL, on validation rows alone.

NLL is a proper score: unlike ECE, it cannot be lowered by making a model blunter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from frozencal.analysis.bootstrap import pool
from frozencal.analysis.predictions import Block
from frozencal.analysis.results import Candidate, Results
from frozencal.analysis.scoring import rows_of_trained_classes
from frozencal.analysis.studies import Study
from frozencal.arrays import Array
from frozencal.findings import Finding
from frozencal.registry import Method

_LEAST_GAIN = 1e-4  # in mean NLL; float32 logits and a solver's tolerance can account for less
# In summed NLL, about the cost of one sure mistake. Rows without any reward overconfidence alone.
_LEAST_TOTAL_GAIN = 5
# A larger calibrator is a second classifier, trained on the rows that are meant to judge it.
_MOST_CALIBRATOR_WEIGHTS = 1000
_VALIDATION_GROUPS_A_WEIGHT = 10


@dataclass(frozen=True)
class HeldOutLosses:
    """A model's NLL on each validation example. Models are compared on the ids that they share."""

    ids: Sequence[str]
    groups: Array
    losses: Array


def mean_by_example(ids: Sequence[str], groups: Array, losses: Array) -> HeldOutLosses:
    """Seeds may validate on the same example, which then counts once."""
    example_of, unique_ids = pd.factorize(np.asarray(ids, object))
    first_rows = np.unique(example_of, return_index=True)[1]
    means = np.bincount(example_of, losses) / np.bincount(example_of)
    return HeldOutLosses(unique_ids.tolist(), groups[first_rows], means)


def on_shared_examples(models: Sequence[HeldOutLosses]) -> tuple[Array, Array]:
    """Losses [models, examples] on the examples that all of them held out, and their groups."""
    first = models[0]
    if all(model.ids == first.ids for model in models):
        return np.array([model.losses for model in models]), first.groups
    rows = np.array([pd.Index(model.ids).get_indexer(first.ids) for model in models])
    shared = (rows >= 0).all(axis=0)
    losses = [model.losses[own[shared]] for model, own in zip(models, rows, strict=True)]
    return np.array(losses), first.groups[shared]


def is_clearly_lower(losses: Array, rival: Array, groups: Array, alpha: float) -> bool:
    """A one-sided paired t-test, in which the examples of a group may err together."""
    gains = rival - losses - _LEAST_GAIN
    group_of = np.unique(groups, return_inverse=True)[1]
    residuals = np.bincount(group_of, gains - gains.mean())
    count = len(residuals)
    if count < 2:
        return False
    standard_error = np.sqrt(residuals @ residuals * count / (count - 1)) / len(gains)
    return bool(gains.mean() > stdtrit(count - 1, 1 - alpha) * standard_error)


# Whether a candidate competes for the model, or else why not.
Standing = Literal["competed", "too_many_weights", "uncalibrated", "other_settings"]


@dataclass(frozen=True)
class Entrant:
    standing: Standing
    nll: float  # as the choice sees it: a mean over images, not over seeds


def choose_candidate(
    study: Study, results: Results, blocks: Sequence[Block[Array]], alpha: float
) -> tuple[Candidate, str, list[Finding]]:
    """The best candidate, why it is, and warnings about the study's other methods."""
    held_out = held_out_losses(study, results, blocks)
    competing = contenders(study, results, held_out)
    losses, groups = on_shared_examples([held_out[each.candidate] for each in competing])
    nll = losses.mean(axis=1)
    ranking = np.argsort(nll, kind="stable").tolist()
    plain = [i for i in ranking if _is_plainly_calibrated(study, competing[i])] or ranking
    methods = [study.method(each.objective) for each in competing]
    preferred = min(plain, key=lambda index: _precedence(methods[index]))

    def named(index: int) -> str:
        title = study.title_of(competing[index].objective, competing[index].calibrator)
        return f"{title} ({nll[index]:.3f})"

    def beats(index: int, rival: int) -> bool:
        return is_clearly_lower(losses[index], losses[rival], groups, alpha / len(competing))

    chosen = default_unless_beaten(losses, preferred, groups, alpha)
    rows = f"{len(groups):,} {'out-of-fold' if study.folds else 'validation'} images"
    reason = (
        f"Of the candidates that could compete ({len(competing)} of {len(results.candidates)}), "
        f"{named(ranking[0])} has the lowest NLL on {rows}."
    )
    if chosen != preferred:
        subject = "It" if chosen == ranking[0] else named(chosen)
        reason += f" {subject} beats the default choice, {named(preferred)}, by more than noise."
    elif chosen != ranking[0]:
        reason += (
            f" The default choice, {named(chosen)}, cannot be told apart from it, so it stands."
        )
    if caveat := methods[chosen].caveat:
        reason += f" This {caveat}."

    # One converged head may lead by its own kind of fit. Trailing them all points to the training.
    best_of_each = {competing[index].objective: index for index in reversed(plain)}
    converged = [index for index in best_of_each.values() if methods[index].role == "converged"]
    behind = [
        methods[index].title
        for _, index in sorted(best_of_each.items())
        if converged and all(beats(each, index) for each in converged)
    ]
    warnings = [Finding("behind_converged", behind=behind)] if behind else []
    return competing[chosen], reason, warnings


def default_unless_beaten(losses: Array, default: int, groups: Array, alpha: float) -> int:
    """Of `losses` [candidates, examples], the lowest that clearly beats `default`, if any does."""
    for index in np.argsort(losses.mean(axis=1), kind="stable"):
        own, rival = losses[index], losses[default]
        is_worthwhile = (rival - own).sum() > _LEAST_TOTAL_GAIN
        if is_worthwhile and is_clearly_lower(own, rival, groups, alpha / len(losses)):
            return int(index)
    return default


def most_calibrator_weights(groups: Array) -> float:
    return min(_MOST_CALIBRATOR_WEIGHTS, len(np.unique(groups)) / _VALIDATION_GROUPS_A_WEIGHT)


def _precedence(method: Method) -> int:
    """The best method of the lowest number stands, unless another beats it by more than noise.

    A mix holds its members already, so picking one of those adds only noise. A swept method picks
    its rate and epoch on these same rows, which flatters it.
    """
    if method.mixes:
        return 0
    return {"converged": 1, "few_shot": 1, "baseline": 2}.get(method.role, 3)


def held_out_losses(
    study: Study, results: Results, blocks: Sequence[Block[Array]]
) -> dict[str, HeldOutLosses]:
    found = {}
    for label, seeds in results.on("val").items():
        pooled = pool([each.outcomes for each in seeds])
        assert pooled.loss is not None
        examples = [blocks[each.block].examples for each in seeds]
        ids = np.array([name for each in examples for name in each.ids], object)
        rows = rows_of_trained_classes(
            study, pooled.labels, np.concatenate([each.folds for each in examples])
        )
        found[label] = mean_by_example(ids[rows].tolist(), pooled.groups[rows], pooled.loss[rows])
    return found


def standings(
    study: Study, results: Results, held_out: dict[str, HeldOutLosses]
) -> dict[str, Standing]:
    """Selected candidates compete at the most shots or none, and calibrated where they can be."""
    candidates = results.candidates
    most_shots = max(each.shots or 0 for each in candidates.values())

    def on_its_own(each: Candidate) -> Standing:
        if not each.selected or each.shots not in (None, 0, most_shots):
            return "other_settings"
        largest = most_calibrator_weights(held_out[each.candidate].groups)
        is_small = _is_plainly_calibrated(study, each) or each.calibrator_size <= largest
        return "competed" if is_small else "too_many_weights"

    found = {label: on_its_own(each) for label, each in candidates.items()}
    competing = [each for label, each in candidates.items() if found[label] == "competed"]
    calibrated = {(each.objective, each.variant) for each in competing if each.calibrator}
    for each in competing:
        if not each.calibrator and (each.objective, each.variant) in calibrated:
            found[each.candidate] = "uncalibrated"
    return found


def contenders(
    study: Study, results: Results, held_out: dict[str, HeldOutLosses]
) -> list[Candidate]:
    found = standings(study, results, held_out)
    return [each for label, each in results.candidates.items() if found[label] == "competed"]


def entrants(
    study: Study, results: Results, held_out: dict[str, HeldOutLosses]
) -> dict[str, Entrant]:
    """Every candidate by its label. Those that competed are scored on the images they share."""
    found = standings(study, results, held_out)
    competing = [label for label in found if found[label] == "competed"]
    shared, _ = on_shared_examples([held_out[label] for label in competing])
    losses = {label: held_out[label].losses for label in found}
    losses |= zip(competing, shared, strict=True)
    return {label: Entrant(found[label], float(losses[label].mean())) for label in found}


def _is_plainly_calibrated(study: Study, candidate: Candidate) -> bool:
    return not candidate.calibrator or study.method(candidate.calibrator).role == "baseline"
