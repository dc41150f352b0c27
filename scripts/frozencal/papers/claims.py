"""The papers' headline claims, each with its criterion.

The criteria were fixed before any full run of either paper. They live here and nowhere else: the
reviewers' page repeats their text, and a test holds it to this file.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from frozencal.papers import judging
from frozencal.papers.judging import Judgement
from frozencal.papers.measurements import Measurements, PaperTable


@dataclass(frozen=True)
class Claim:
    paper: str
    name: str
    statement: str
    criterion: str
    judge: Callable[[Measurements], Judgement]


def _gain(name: str, statement: str, table: int, metric: str, *datasets: str) -> Claim:
    beyond_noise = ", with CoOp's ECE above its noise floor" if metric == "ece" else ""
    criterion = (
        "Not reproduced if the interval of our mean gain ends below half the published one. "
        f"Reproduced if the gain is at least that half and its interval lies above 0{beyond_noise}."
    )
    judge = partial(judging.calshift_gain, table=table, metric=metric, datasets=datasets)
    return Claim("calshift", name, statement, criterion, judge)


_COUNTS_CRITERION = (
    "Reproduced if the seed t-test gives the published outcome in every setting. Not reproduced "
    "if a win and a loss change places, or more than a third of the settings differ."
)

CLAIMS = [
    Claim(
        "probing",
        "clip_regime",
        "On CLIP, BCalErr calibrates better than the V-family.",
        "Reproduced if BCalErr is the robust winner over Best V on CIFAR-100, STL-10 and "
        "TinyImageNet. Not reproduced if on one of them the interval of its lead ends below half "
        "the published lead.",
        judging.clip_regime,
    ),
    Claim(
        "probing",
        "dinov2_regime",
        "On DINOv2, little is gained beyond TS.",
        "Reproduced if on all four datasets the interval of Best LP's gain over TS ends below 1 "
        "point. Not reproduced if on one it is the robust winner by 1 point or more.",
        judging.dinov2_regime,
    ),
    Claim(
        "probing",
        "cnn_regime",
        "On same-domain WRN-28-10, the V-family is best.",
        "Reproduced if on CIFAR-10 and CIFAR-100 Best V is Best LP and has a lower mean ECE than "
        "TS. Not reproduced if on one TS is the robust winner over it, or Best LP leads it by 1 "
        "point or more.",
        judging.cnn_regime,
    ),
    Claim(
        "probing",
        "three_regimes",
        "CLIP, DINOv2 and same-domain CNNs are three regimes.",
        "Reproduced if all three claims above are. Not reproduced if one of them is not.",
        judging.three_regimes,
    ),
    Claim(
        "probing",
        "six_of_eight",
        "Best LP has a lower mean ECE than TS in 6 of the 8 foundation settings.",
        "Reproduced if it is lower in at least 6 of the 8. Not reproduced if it fails to be in 3 "
        "or more.",
        judging.six_of_eight,
    ),
    Claim(
        "probing",
        "v_against_bcalerr",
        "Best V against BCalErr: 3 wins, 3 losses and 9 ties, in the settings of Appendix C.",
        _COUNTS_CRITERION,
        partial(judging.outcome_counts, comparison="best_v_vs_bcalerr"),
    ),
    Claim(
        "probing",
        "v_against_ts",
        "Best V against TS: 4 losses, on CLIP, and 4 ties, on DINOv2.",
        _COUNTS_CRITERION,
        partial(judging.outcome_counts, comparison="best_v_vs_ts"),
    ),
    _gain(
        "headline_accuracy",
        "Fisher raises accuracy by 3.5 points on Office-Home and VLCS.",
        3,
        "accuracy",
        "office_home",
        "vlcs",
    ),
    _gain(
        "headline_ece",
        "CMP lowers ECE by 5.82% of its value on Office-Home.",
        3,
        "ece",
        "office_home",
    ),
    _gain(
        "few_shot_accuracy", "Fisher raises ImageNet accuracy over 1 to 16 shots.", 1, "accuracy"
    ),
    _gain("few_shot_ece", "CMP lowers ImageNet ECE over 1 to 16 shots.", 1, "ece"),
    _gain("datasets_accuracy", "Fisher raises mean accuracy over 11 datasets.", 2, "accuracy"),
    _gain("datasets_ece", "CMP lowers mean ECE over 11 datasets.", 2, "ece"),
    _gain("shift_accuracy", "Fisher raises mean accuracy over 8 shifted sets.", 3, "accuracy"),
    _gain("shift_ece", "CMP lowers mean ECE over 8 shifted sets.", 3, "ece"),
]


def claims_table(measured: Measurements, papers: Sequence[str]) -> PaperTable:
    faithful = measured.faithful()
    rows = pd.DataFrame(
        {
            "paper": claim.paper,
            "name": claim.name,
            "claim": claim.statement,
            **claim.judge(faithful)._asdict(),
            "criterion": claim.criterion,
        }
        for claim in CLAIMS
        if claim.paper in papers
    )
    text = rows.drop(columns="name").rename(columns=str.capitalize)
    caption = (
        "Only studies that follow the paper's recipe on its data and backbones count. A claim is "
        "reproduced only if all of its settings ran, and inconclusive if neither criterion is met."
    )
    return PaperTable.of("claims", "Which claims hold", caption, rows, text)
