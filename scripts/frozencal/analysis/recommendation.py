"""The one candidate to use for a dataset, chosen on validation data alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from frozencal.analysis.bootstrap import could_be_highest, resample, resample_seeds
from frozencal.analysis.metrics import balanced_accuracy
from frozencal.metrics.calibration_error import ece, noise_floor
from frozencal.records.arrays import Array
from frozencal.records.results import Evaluation, Outcomes, Results
from frozencal.storage.files import Record

_SIMPLEST_METHODS = ("ce_ts", "coop_ts", "ce", "coop")
_CRITERIA = {"ece": "ECE", "nll": "NLL", "brier": "Brier score"}


@dataclass(frozen=True)
class Contender:
    study: Record
    results: Results
    candidate: Record
    validation: Sequence[Evaluation]

    @property
    def samples(self) -> list[Outcomes]:
        """Validation outcomes to score and then average: each seed's, or all folds as one."""
        seeds = [each.outcomes for each in self.validation]
        return [pool(seeds)] if self.study["folds"] else seeds

    @property
    def name(self) -> str:
        return f"{self.candidate['candidate']} on {self.study['backbone']}"


def pool(models: Sequence[Outcomes]) -> Outcomes:
    """Join outcomes end to end. Repeats of an example stay in one group."""
    names = [name for name, values in vars(models[0]).items() if values is not None]
    return Outcomes(**{n: np.concatenate([getattr(each, n) for each in models]) for n in names})


def contenders(study: Record, results: Results) -> list[Contender]:
    """The study's usable candidates: at the most shots or none, and better than one answer."""
    most_shots = max((each["shots"] or 0 for each in results.candidates.values()), default=0)
    found = []
    for label, validation in results.on("val").items():
        candidate = results.candidates[label]
        if label in results.exports and candidate["selected"]:
            pooled = pool([each.outcomes for each in validation])
            chance = 1 / max(2, len(np.unique(pooled.labels)))
            learned = balanced_accuracy(pooled.labels, pooled.correct) > chance
            if learned and candidate["shots"] in (None, 0, most_shots):
                found.append(Contender(study, results, candidate, validation))
    return found


def recommend(field: Sequence[Contender], settings: Record) -> tuple[Contender, str]:
    """The best calibrated of the most accurate, or the simplest if it is as good; and why."""
    accurate, reason = _within_noise_of_most_accurate(field, settings)
    criterion = field[0].results.select_on
    scores, draws = _resample(accurate, "ece" if criterion == "ece" else "loss", settings)

    def shown(index: int) -> str:
        return f"{scores[index]:.2%}" if criterion == "ece" else f"{scores[index]:.3f}"

    ranking = np.argsort(scores, kind="stable")
    chosen = best = int(ranking[0])
    kind = "pooled out-of-fold" if accurate[best].study["folds"] else "validation"
    reason += (
        f" {accurate[best].name} has the lowest {kind} {_CRITERIA[criterion]} "
        f"among them ({shown(best)})."
    )
    methods = [each.candidate["method"] for each in accurate]
    simple = next((i for name in _SIMPLEST_METHODS for i in ranking if methods[i] == name), best)
    if simple != best:
        rival = f"{accurate[simple].name} ({shown(simple)})"
        if could_be_highest(-scores, -draws, settings["alpha"])[simple]:
            reason += f" The simpler {rival} cannot be told apart from it, so it is preferred."
            chosen = int(simple)
        elif criterion == "ece" and not _above_noise_floor(accurate[simple], settings["bins"]):
            reason += f" The simpler {rival} is within its own noise floor, so it is preferred."
            chosen = int(simple)
        else:
            reason += f" It beats the simpler {rival} by more than noise."
    if accurate[chosen].candidate["objective"] == "mdfl":
        reason += " The paper leaves mdfl undefined, so this rests on our definition of it."
    return accurate[chosen], reason


def _within_noise_of_most_accurate(
    field: Sequence[Contender], settings: Record
) -> tuple[list[Contender], str]:
    scores, draws = _resample(field, "balanced_accuracy", settings)
    accurate = list(compress(field, could_be_highest(scores, draws, settings["alpha"])))
    return accurate, (
        f"On validation, {len(accurate)} of {len(field)} candidates had a balanced accuracy within "
        f"noise of the best ({scores.max():.1%})."
    )


def _resample(field: Sequence[Contender], metric: str, settings: Record) -> tuple[Array, Array]:
    """Each contender's mean score, and its scores on resampled examples and seeds."""
    samples = [each.samples for each in field]
    scores, draws = resample(
        [sample for each in samples for sample in each],
        metric,
        bins=settings["bins"],
        resamples=settings["resamples"],
    )
    starts = np.cumsum([len(each) for each in samples])[:-1]
    return (
        np.array([each.mean() for each in np.split(scores, starts)]),
        np.array([resample_seeds(each) for each in np.split(draws, starts)]),
    )


def _above_noise_floor(contender: Contender, bins: int) -> bool:
    excess = [
        ece(each.confidence, each.correct, bins)
        - noise_floor(each.confidence, each.correct, each.groups, bins)[1]
        for each in contender.samples
    ]
    return bool(np.mean(excess) > 0)
