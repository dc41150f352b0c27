"""The recommendation as 0.1.0 made it, for rebuilding that release's archives.

They hold no features or logits, so today's model cannot be built from them. The rule was: of the
most accurate candidates the best calibrated, or the simplest if it is as good.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import entr

from frozencal.analysis.bootstrap import could_be_highest, pool, resample, resample_seeds
from frozencal.analysis.results import Candidate, Evaluation, Outcomes, Results, read_results
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.arrays import Array, read_arrays
from frozencal.files import PathLike, from_plain
from frozencal.heads import Run
from frozencal.metrics import mean_recall, noise_floor, top_label_ece
from frozencal.model.building import UNINFORMATIVE
from frozencal.model.checking import Decided
from frozencal.model.choosing import HeldOutLosses
from frozencal.model.recommendation import Finalist, recommendation_for
from frozencal.model.rule_fitting import fit_promise
from frozencal.model.rules import Decisions, Policy, assess

_CRITERIA = {"ece": "ECE", "nll": "NLL", "brier": "Brier score"}


@dataclass(frozen=True)
class _Export:
    """The run and calibrator that would be exported for a candidate."""

    run: Run
    calibrator: dict[str, Any] | None


@dataclass(frozen=True)
class _Contender:
    study: Study
    results: Results
    candidate: Candidate
    validation: Sequence[Evaluation]
    export: _Export

    @property
    def samples(self) -> list[Outcomes]:
        """Validation outcomes to score and then average: each seed's, or all folds as one."""
        seeds = [each.outcomes for each in self.validation]
        return [pool(seeds)] if self.study.folds else seeds

    @property
    def name(self) -> str:
        return f"{self.candidate.candidate} on {self.study.backbone}"

    @property
    def roles(self) -> tuple[str, ...]:
        names = filter(None, [self.candidate.objective, self.candidate.calibrator])
        return tuple(self.study.method(name).role for name in names)


def recommend(
    rivals: Sequence[tuple[Study, PathLike]], settings: AnalysisSettings, target_error: float
) -> Finalist | None:
    """`rivals` are a dataset's studies, each with its results file."""
    field = [each for study, path in rivals for each in _contenders(study, path)]
    if not field:
        return None
    chosen, reason = _choose(field, settings)
    study, candidate, results = chosen.study, chosen.candidate, chosen.results
    export = chosen.export
    test = next(each for each in results.on("test")[candidate.candidate] if each.run == export.run)
    classes, answers = results.classes[test.block], test.outcomes
    validation = pool([v.outcomes for v in chosen.validation if study.folds or v.run == export.run])
    promise = fit_promise(validation, classes, Policy(target_error, assurance=None))
    abstain = answers.confidence.astype(float) < (promise.threshold or np.inf)
    decisions = Decisions(answers.predicted, answers.confidence, abstain, np.zeros_like(abstain))
    assessment = assess(decisions, answers.labels, answers.groups)
    scores = {name: value for name, value in test.scores.items() if name != "temperature"}
    recommendation = replace(
        recommendation_for(study, results, candidate, promise, {"test": (scores, assessment)}),
        reason=reason,
        run=export.run,
        calibrator=export.calibrator,
    )
    is_informative = (
        candidate.val_nll < entr(np.bincount(validation.labels) / len(validation.labels)).sum()
    )
    return Finalist(
        recommendation=recommendation,
        classes=classes,
        held_out=HeldOutLosses([], np.empty(0), np.empty(0)),
        beats_chance=True,
        images={"test": Decided(np.empty(0), answers.labels, answers.groups, decisions)},
        model_warnings=[] if is_informative else [UNINFORMATIVE],
    )


def _contenders(study: Study, path: PathLike) -> list[_Contender]:
    """The study's usable candidates: at the most shots or none, and better than one answer."""
    results = read_results(path)
    exports = from_plain(dict[str, _Export], read_arrays(path, "results")[1]["exports"], path)
    most_shots = max((each.shots or 0 for each in results.candidates.values()), default=0)
    found = []
    for label, validation in results.on("val").items():
        candidate = results.candidates[label]
        if label in exports and candidate.selected:
            pooled = pool([each.outcomes for each in validation])
            chance = 1 / max(2, len(np.unique(pooled.labels)))
            learned = mean_recall(pooled.labels, pooled.correct) > chance
            if learned and candidate.shots in (None, 0, most_shots):
                found.append(_Contender(study, results, candidate, validation, exports[label]))
    return found


def _choose(field: Sequence[_Contender], settings: AnalysisSettings) -> tuple[_Contender, str]:
    """The chosen contender, and why."""
    accurate, reason = _within_noise_of_most_accurate(field, settings)
    criterion = field[0].results.select_on
    scores, draws = _resample(accurate, "ece" if criterion == "ece" else "loss", settings)

    def shown(index: int) -> str:
        return f"{scores[index]:.2%}" if criterion == "ece" else f"{scores[index]:.3f}"

    ranking = np.argsort(scores, kind="stable")
    chosen = best = int(ranking[0])
    kind = "pooled out-of-fold" if accurate[best].study.folds else "validation"
    reason += (
        f" {accurate[best].name} has the lowest {kind} {_CRITERIA[criterion]} "
        f"among them ({shown(best)})."
    )
    simplest = [("baseline", "baseline"), ("baseline",)]
    simple = next((i for roles in simplest for i in ranking if accurate[i].roles == roles), best)
    if simple != best:
        rival = f"{accurate[simple].name} ({shown(simple)})"
        if could_be_highest(-scores, -draws, settings.alpha)[simple]:
            reason += f" The simpler {rival} cannot be told apart from it, so it is preferred."
            chosen = int(simple)
        elif criterion == "ece" and not _above_noise_floor(accurate[simple], settings.bins):
            reason += f" The simpler {rival} is within its own noise floor, so it is preferred."
            chosen = int(simple)
        else:
            reason += f" It beats the simpler {rival} by more than noise."
    winner = accurate[chosen]
    if caveat := winner.study.method(winner.candidate.objective).caveat:
        reason += f" This {caveat}."
    return winner, reason


def _within_noise_of_most_accurate(
    field: Sequence[_Contender], settings: AnalysisSettings
) -> tuple[list[_Contender], str]:
    scores, draws = _resample(field, "balanced_accuracy", settings)
    accurate = list(compress(field, could_be_highest(scores, draws, settings.alpha)))
    return accurate, (
        f"On validation, {len(accurate)} of {len(field)} candidates had a balanced accuracy within "
        f"noise of the best ({scores.max():.1%})."
    )


def _resample(
    field: Sequence[_Contender], metric: str, settings: AnalysisSettings
) -> tuple[Array, Array]:
    """Each contender's mean score, and its scores on resampled examples and seeds."""
    samples = [each.samples for each in field]
    every_sample = [sample for each in samples for sample in each]
    scores, draws = resample(every_sample, metric, bins=settings.bins, resamples=settings.resamples)
    starts = np.cumsum([len(each) for each in samples])[:-1]
    return (
        np.array([each.mean() for each in np.split(scores, starts)]),
        np.array([resample_seeds(each) for each in np.split(draws, starts)]),
    )


def _above_noise_floor(contender: _Contender, bins: int) -> bool:
    excess = [
        top_label_ece(each.confidence, each.correct, bins)
        - noise_floor(each.confidence, each.correct, each.groups, bins)[1]
        for each in contender.samples
    ]
    return bool(np.mean(excess) > 0)
