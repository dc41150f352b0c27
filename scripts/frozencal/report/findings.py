"""The finding in plain sentences. A winner is named only where significance.csv names one."""

from collections.abc import Iterable

import pandas as pd

from frozencal.report.shown import percent
from frozencal.report.studies import Study

MOST_NAMES = 3
METRICS = {"ece": "ECE", "accuracy": "accuracy"}
BASELINES = {"ce_ts": "temperature scaling", "ce": "cross-entropy", "coop": "CoOp"}


def headlines(studies: list[Study], alpha: float) -> list[str]:
    """A sentence for each track. Miniature studies are never counted with the others."""
    if not studies:
        return ["Nothing was run, so there is no finding."]
    groups: dict[str, list[pd.DataFrame]] = {}
    for study in studies:
        subject = "Probes" if study.probing else "Prompts"
        subject += " (miniature)" if study.record["miniature"] else ""
        groups.setdefault(subject, []).append(_main_comparisons(study))
    return [f"{subject}: {_headline(group, alpha)}" for subject, group in groups.items()]


def _main_comparisons(study: Study) -> pd.DataFrame:
    rows = _comparisons(study)
    if study.probing:
        return rows
    return like_for_like(rows[rows["method_b"] == "coop"], study["summary"])


def like_for_like(comparisons: pd.DataFrame, summary: pd.DataFrame) -> pd.DataFrame:
    """Leave out calibrated rivals of plain CoOp, which would win for the wrong reason."""
    calibrated = summary[summary["calibrator"] != ""]["candidate"]
    return comparisons[(comparisons["method_b"] != "coop") | ~comparisons["a"].isin(calibrated)]


def _headline(comparisons: list[pd.DataFrame], alpha: float) -> str:
    comparisons = [rows for rows in comparisons if not rows.empty]
    if not comparisons:
        return "no method was compared with the usual baseline, so none is called better."
    baseline, total = BASELINES[comparisons[0]["method_b"].iloc[0]], len(comparisons)

    wins = {
        metric: [
            rows[(rows["metric"] == metric) & (rows["winner"] == rows["a"])] for rows in comparisons
        ]
        for metric in METRICS
    }
    if all(rows.empty for studies in wins.values() for rows in studies):
        where = f" in any of {total} studies" if total > 1 else ""
        return f"no method is clearly better calibrated or more accurate than {baseline}{where}."
    calibration = _claim("ece", f"clearly better calibrated than {baseline}", wins["ece"], alpha)
    accuracy = _claim("accuracy", "clearly more accurate", wins["accuracy"], alpha)
    costly = sum(
        set(won["a"]) <= less_accurate(rows)
        for rows, won in zip(comparisons, wins["ece"], strict=True)
        if len(won)
    )
    where = f" in {costly} of those studies" if total > 1 else ""
    cost = f" The better calibration costs accuracy{where}." if costly else ""
    return f"{calibration}; {accuracy}.{cost}"


def less_accurate(comparisons: pd.DataFrame) -> set[str]:
    """The candidates of one study that lose to the baseline in accuracy."""
    rows = comparisons[comparisons["metric"] == "accuracy"]
    return set(rows[rows["winner"] == rows["b"]]["a"])


def _claim(metric: str, better: str, wins: list[pd.DataFrame], alpha: float) -> str:
    """`wins` holds, for each study, the comparisons that the baseline lost."""
    won = sum(not rows.empty for rows in wins)
    firm = sum((rows["p_bootstrap_holm"] < alpha).any() for rows in wins)
    if not won:
        return f"no method is {better}"
    if len(wins) > 1:
        caveat = f" (in {firm or 'none'} after correcting for multiple tests)" if firm < won else ""
        return f"some method is {better} in {won} of {len(wins)} studies{caveat}"
    methods = list(_best_first(metric, wins[0])["method_a"].unique())
    caveat = "" if firm else ", but not after correcting for multiple tests"
    return f"{_listed(methods)} {_is(methods)} {better}{caveat}"


def verdict(study: Study, alpha: float) -> list[str]:
    """What one study shows: a paragraph for each baseline and set of classes."""
    comparisons = _comparisons(study)
    if comparisons.empty:
        return [_without_comparison(study)]
    paragraphs = []
    for (classes, baseline), rows in comparisons.groupby(["classes", "b"], sort=False):
        where = "The baseline" if classes == "all" else f"On {classes} classes, the baseline"
        if study.record["held_out"]:
            where = "On the held-out domain, the baseline"
        by_metric = {metric: rows[rows["metric"] == metric] for metric in METRICS}
        by_metric = {metric: part for metric, part in by_metric.items() if not part.empty}
        scores = ", ".join(
            f"{METRICS[metric]} {percent(part['mean_b'].iloc[0])}%"
            for metric, part in by_metric.items()
        )
        outcomes = [_outcome(metric, part, alpha) for metric, part in by_metric.items()]
        if (rows["winner"] == "").all():
            outcomes = ["No difference from it is beyond noise"]
        floor = _at_noise_floor(study, str(classes), str(baseline))
        paragraphs.append(f"{where} is {baseline} (mean {scores}). {'. '.join(outcomes)}.{floor}")
    return paragraphs


def _comparisons(study: Study) -> pd.DataFrame:
    """Comparisons with the baseline, for prompts at the largest number of shots."""
    rows = study.on_test("significance")
    rows = rows[rows["comparison"] == "vs_baseline"]
    return rows if study.probing else rows[rows["shots"] == rows["shots"].max()]


def _outcome(metric: str, rows: pd.DataFrame, alpha: float) -> str:
    name = METRICS[metric]
    rows = _best_first(metric, rows)
    wins, losses = rows[rows["winner"] == rows["a"]], rows[rows["winner"] == rows["b"]]
    if wins.empty and losses.empty:
        return f"In {name}, no difference is beyond noise"
    clauses = []
    for side, adjective in ((wins, "better"), (losses, "worse")):
        names = [f"{row.a} ({percent(row.mean_a)}%)" for row in side.itertuples()]
        if names:
            clauses.append(f"{_listed(names)} {_is(names)} {adjective}")
    if undecided := len(rows) - len(wins) - len(losses):
        clauses.append(f"{undecided} {'other is' if undecided == 1 else 'others are'} within noise")
    if doubtful := list(wins[wins["p_bootstrap_holm"] >= alpha]["a"]):
        clauses.append(f"Holm's correction removes the lead of {_listed(doubtful)}")
    return f"In {name}, " + "; ".join(clauses)


def _best_first(metric: str, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sort_values("mean_a", ascending=metric == "ece", kind="stable")


def _at_noise_floor(study: Study, classes: str, candidate: str) -> str:
    rows = study.on_test("summary")
    rows = rows[(rows["classes"] == classes) & (rows["candidate"] == candidate)]
    if not (rows["ece"] <= rows["ece_floor_high"]).any():
        return ""
    row = rows.iloc[0]
    return (
        f" The baseline is already at the noise floor: on {row['examples']:,.0f} examples a "
        f"perfectly calibrated model scores up to {percent(row['ece_floor_high'])}%."
    )


def _without_comparison(study: Study) -> str:
    rows = study.finalists()
    if rows.empty:
        return "No run gave a usable model; see the warnings."
    row = rows.loc[rows["val_ece"].astype(float).fillna(float("inf")).idxmin()]
    return (
        f"No baseline comparison was possible. {row['candidate']} has a test accuracy of "
        f"{percent(row['accuracy'])}% and an ECE of {percent(row['ece'])}% "
        f"(noise floor {percent(row['ece_floor'])}%)."
    )


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > MOST_NAMES + 1:
        names[MOST_NAMES:] = [f"{len(names) - MOST_NAMES} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _is(names: list[str]) -> str:
    return "is" if len(names) == 1 else "are"
