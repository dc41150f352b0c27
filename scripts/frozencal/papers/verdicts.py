"""The claims' verdicts and the zero-shot check, in a few lines."""

from collections import Counter

from frozencal.papers.judging import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED
from frozencal.papers.measurements import Measurements, PaperTable, where
from frozencal.papers.reproduction import TOLERANCES, reference_check
from frozencal.records.shown import NOT_RUN, percent


def tally(claims: PaperTable) -> str:
    counts = Counter(claims.values.verdict)
    verdicts = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_RUN)
    parts = [f"{counts[verdict]} {verdict}" for verdict in verdicts if counts[verdict]]
    return f"Of {counts.total()} published claims: {', '.join(parts)}."


def zero_shot_check(measured: Measurements) -> list[str]:
    """Our zero-shot accuracy beside the published one, disagreements first."""
    checks = where(reference_check(measured), method="zero_shot")
    ran = checks[checks.outcome != NOT_RUN].sort_values("outcome", ascending=False, kind="stable")
    if ran.empty:
        reason = next(filter(None, checks.note), "no setting has a published figure")
        return [f"Zero-shot check: {NOT_RUN} ({reason})"]
    tolerance = f"tolerance {percent(TOLERANCES['zero_shot'], digits=1)}"
    return [
        f"Zero-shot {row.dataset if row.eval_set == 'test' else row.eval_set}, {row.classes} "
        f"classes: ours {percent(row.ours)}, published {percent(row.published)}, {row.outcome} "
        f"({tolerance})"
        for row in ran.itertuples()
    ]
