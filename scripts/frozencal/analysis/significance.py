"""Which candidates of a study are compared, and which of each pair is really better."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import stats

from frozencal.analysis.bootstrap import Interval, resample, resample_seeds
from frozencal.analysis.results import (
    Candidate,
    Evaluation,
    Results,
    best_on_validation,
    mean_score,
)
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.arrays import Array, read_table, write_table
from frozencal.files import PathLike, from_plain

# The test of one candidate against another. docs/tables.md explains the fields.


@dataclass(frozen=True, kw_only=True)
class SeedTests:
    """Paired tests over seeds. One that is undefined is None."""

    wins: int
    ties: int
    losses: int
    effect_size: float | None = None
    p_t: float | None = None
    p_wilcoxon: float | None = None
    seed_verdict: str = "tie"


@dataclass(frozen=True, kw_only=True)
class Verdict(SeedTests):
    """The seed tests, with the bootstrap over examples that may name a winner."""

    a: str
    b: str
    seeds: int
    mean_a: float
    mean_b: float
    difference: float
    relative_difference: float | None
    ci_low: float
    ci_high: float
    p_bootstrap: float
    winner: str
    note: str
    too_few_examples: bool = False  # the test set is too small to name a winner


@dataclass(frozen=True, kw_only=True)
class Comparison(Verdict):
    """A verdict, with what was compared and where."""

    eval_set: str
    classes: str
    metric: str
    shots: int | None
    comparison: str
    chosen_on: str
    method_a: str
    method_b: str


def write_comparisons(path: PathLike, comparisons: Sequence[Comparison]) -> None:
    write_table(path, "significance", pa.Table.from_pylist([*map(vars, comparisons)]), {})


def read_comparisons(path: PathLike) -> list[Comparison]:
    return from_plain(list[Comparison], read_table(path, "significance")[0].to_pylist(), path)


# The probing paper's tests over seeds, and Holm's adjustment.

# Seeds that train the same model differ by float32 rounding, which stays below this in a score.
ROUNDING = 1e-5


def seed_tests(differences: Array, *, lower_is_better: bool, alpha: float) -> tuple[SeedTests, str]:
    """Paired two-sided tests of a - b [seeds], and a note."""
    gains = -differences if lower_is_better else differences
    tied = np.abs(differences) < ROUNDING
    outcome = SeedTests(
        wins=int((gains[~tied] > 0).sum()),
        ties=int(tied.sum()),
        losses=int((gains[~tied] < 0).sum()),
    )
    if len(differences) < 2:
        return outcome, "no seed variance (one seed)"
    spread = differences.std(ddof=1)
    if spread < ROUNDING or tied.all():
        return outcome, "no seed variance"
    p_t = float(stats.ttest_1samp(differences, 0).pvalue)
    untied = differences[~tied]
    outcome = replace(
        outcome,
        effect_size=float(differences.mean() / spread),
        p_t=p_t,
        p_wilcoxon=float(stats.wilcoxon(untied).pvalue),
        seed_verdict="tie" if p_t >= alpha else "win" if gains.mean() > 0 else "loss",
    )
    least = 2.0 ** (1 - len(differences))
    note = f"with {len(differences)} seeds Wilcoxon cannot go below {least:g}"
    return outcome, note if least >= alpha else ""


def holm(p_values: Array) -> Array:
    """Holm's step-down adjustment. NaN marks a test not made: it stays, and is not counted."""
    made = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[made] = np.maximum.accumulate(p_values[made] * np.arange(len(made), 0, -1)).clip(max=1)
    return adjusted


# The probing paper's summaries of a study, each the best of some methods and variants.

# Each summary's roles of objective, and the role of the calibrator on top, if there is one.
SUMMARIES: dict[str, tuple[set[str], str | None]] = {
    "ts": ({"baseline"}, "baseline"),
    "bcalerr": ({"paper_rival"}, None),
    "best_lp": ({"paper", "paper_rival", "paper_proposal"}, None),
    "best_v": ({"paper_proposal"}, None),
}
COMPARED_SUMMARIES = (("best_v", "bcalerr"), ("best_v", "ts"), ("best_lp", "ts"), ("bcalerr", "ts"))


def members_of(summary: str, study: Study, results: Results) -> list[Candidate]:
    objective_roles, calibrator_role = SUMMARIES[summary]
    return [
        each
        for each in results.candidates.values()
        if study.method(each.objective).role in objective_roles
        and (study.method(each.calibrator).role if each.calibrator else None) == calibrator_role
    ]


def summary_holders(study: Study, results: Results, chosen_on: str) -> dict[str, Candidate]:
    """The candidate that each summary stands for, chosen on "test" or on "validation"."""
    test = results.on("test")
    holders = {}
    for summary in SUMMARIES:
        rivals = [each for each in members_of(summary, study, results) if each.candidate in test]
        if rivals and chosen_on == "test":
            holders[summary] = min(rivals, key=lambda each: mean_score(test[each.candidate], "ece"))
        elif rivals:
            holders[summary] = best_on_validation(rivals, results.select_on)
    return holders


# Which candidates of a study are compared, and which of each pair is really better.

_FEWEST_GROUPS = 5  # resampling fewer shows next to none of their variation


class _Pair(NamedTuple):
    comparison: str
    chosen_on: str
    a: Candidate
    b: Candidate


def compare_study(study: Study, results: Results, settings: AnalysisSettings) -> list[Comparison]:
    is_probing = study.track == "probing"
    against_baseline = [*(_probe_pairs if is_probing else _prompt_pairs)(study, results)]
    comparisons: list[Comparison] = []
    for where in results.sets():
        paper = [*_paper_pairs(study, results)] if is_probing and where[0] == "test" else []
        comparisons += _compare(study, results, where, paper + against_baseline, "ece", settings)
        comparisons += _compare(study, results, where, against_baseline, "accuracy", settings)
    return comparisons


def baseline_of(study: Study, results: Results) -> Candidate | None:
    """What probes are measured against: the baseline objective with the baseline calibrator.

    Without that calibrator it is the objective alone. A user's own predictions are their own
    baseline, as they were given.
    """
    for roles in (("baseline", "baseline"), ("baseline", None), ("given", None)):
        if found := [each for each in results.candidates.values() if _roles(study, each) == roles]:
            return best_on_validation(found, results.select_on)
    return None


def _roles(study: Study, candidate: Candidate) -> tuple[str, str | None]:
    calibrator = study.method(candidate.calibrator).role if candidate.calibrator else None
    return study.method(candidate.objective).role, calibrator


def _paper_pairs(study: Study, results: Results) -> Iterator[_Pair]:
    for chosen_on in ("test", "validation"):
        holders = summary_holders(study, results, chosen_on)
        for a, b in COMPARED_SUMMARIES:
            if a in holders and b in holders:
                yield _Pair(f"{a}_vs_{b}", chosen_on, holders[a], holders[b])


def _probe_pairs(study: Study, results: Results) -> Iterator[_Pair]:
    variants: dict[str, list[Candidate]] = {}
    for candidate in results.candidates.values():
        variants.setdefault(candidate.method, []).append(candidate)
    if baseline := baseline_of(study, results):
        del variants[baseline.method]
        for rivals in variants.values():
            best = best_on_validation(rivals, results.select_on)
            yield _Pair("vs_baseline", "validation", best, baseline)


def _prompt_pairs(study: Study, results: Results) -> Iterator[_Pair]:
    """Each against the baseline at its shots. The baseline, or all without one, meet zero-shot."""
    selected = [each for each in results.candidates.values() if each.selected]
    baselines = {each.shots: each for each in selected if _roles(study, each) == ("baseline", None)}
    untrained = next(
        (each for each in selected if _roles(study, each) == ("untrained", None)), None
    )
    for candidate in selected:
        baseline = baselines.get(candidate.shots)
        rival = untrained if baseline in (None, candidate) else baseline
        if rival and candidate.shots:
            yield _Pair("vs_baseline", "validation", candidate, rival)


def _compare(
    study: Study,
    results: Results,
    where: tuple[str, str],
    pairs: Sequence[_Pair],
    metric: str,
    settings: AnalysisSettings,
) -> Iterator[Comparison]:
    """`where` is an evaluation set and its subset of classes."""
    evaluations = results.on(*where)
    labels = {each.candidate for pair in pairs for each in (pair.a, pair.b)}
    runs = {
        (label, each.run.seed): each
        for label in sorted(labels & evaluations.keys())
        for each in evaluations[label]
    }
    if not runs:
        return
    outcomes = [each.outcomes for each in runs.values()]
    _, draws = resample(outcomes, metric, bins=settings.bins, resamples=settings.resamples)
    draws_of = dict(zip(runs, draws, strict=True))
    for comparison, chosen_on, first, second in pairs:
        a, b = first.candidate, second.candidate
        seeds = [seed for label, seed in runs if label == a and (b, seed) in runs]
        if not seeds:
            continue
        verdict = compare_pair(
            [runs[a, seed] for seed in seeds],
            [runs[b, seed] for seed in seeds],
            np.array([draws_of[a, seed] - draws_of[b, seed] for seed in seeds]),
            metric,
            settings.alpha,
            caveats=[study.method(each.objective).caveat for each in (first, second)],
        )
        yield Comparison(
            eval_set=where[0],
            classes=where[1],
            metric=metric,
            shots=first.shots,
            comparison=comparison,
            chosen_on=chosen_on,
            method_a=first.method,
            method_b=second.method,
            **vars(verdict),
        )


def compare_pair(
    a: Sequence[Evaluation],
    b: Sequence[Evaluation],
    draws: Array,
    metric: str,
    alpha: float,
    caveats: Sequence[str] = (),
) -> Verdict:
    """Test `a` against `b`, seed by seed. `draws` [seeds, resamples] are resampled differences."""
    scores_a, scores_b = (np.array([each.scores[metric] for each in runs]) for runs in (a, b))
    differences = scores_a - scores_b
    difference = float(differences.mean())
    lower_is_better = metric == "ece"
    over_seeds, seed_note = seed_tests(differences, lower_is_better=lower_is_better, alpha=alpha)
    interval = Interval.around(difference, resample_seeds(draws), alpha)
    ahead, behind = (a, b) if (difference < 0) == lower_is_better else (b, a)

    objection = ""
    too_few = interval.excludes_zero and len(np.unique(a[0].outcomes.groups)) < _FEWEST_GROUPS
    if too_few:
        objection = "too few independent test examples to name a winner"
    elif interval.excludes_zero and metric == "ece" and _within_floor(behind):
        objection = "the higher ECE is within its noise floor"
    mean_b = mean_score(b, metric)
    return Verdict(
        a=a[0].candidate,
        b=b[0].candidate,
        seeds=len(a),
        mean_a=mean_score(a, metric),
        mean_b=mean_b,
        difference=difference,
        relative_difference=difference / mean_b if mean_b else None,
        ci_low=interval.low,
        ci_high=interval.high,
        p_bootstrap=interval.p,
        winner=ahead[0].candidate if interval.excludes_zero and not objection else "",
        note="; ".join(filter(None, dict.fromkeys([seed_note, objection, *caveats]))),
        too_few_examples=bool(too_few),
        **vars(over_seeds),
    )


def _within_floor(seeds: Sequence[Evaluation]) -> bool:
    return mean_score(seeds, "ece") <= mean_score(seeds, "ece_floor_high")
