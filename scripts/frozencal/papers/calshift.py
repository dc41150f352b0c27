"""CalShift's Tables 1 to 7, each filled from whichever studies can fill it."""

import pandas as pd

from frozencal.papers.measurements import (
    HELD_OUT,
    METHOD_TITLES,
    PROTOCOLS,
    Measurements,
    PaperTable,
    setting_label,
    where,
)
from frozencal.papers.shown import NOT_RUN, percent, signed

TABLE_SCORES = {"accuracy": "Accuracy", "ece": "ECE"}

_CONTEXT = ["setting", "protocol", "eval_set", "classes"]  # with shots: what shares a baseline
_RUN = ["shots", "method", "lambda1", "lambda2"]
_CAPTION = (
    "Scores in percent, mean ± standard deviation over seeds. Δ is the difference from CoOp at "
    "the same shots: in points, then relative to CoOp's score."
)


def calshift_tables(measured: Measurements) -> list[PaperTable]:
    runs = measured.prompts.assign(selected=measured.prompts.selected.astype(bool))
    chosen = runs[runs.selected | runs.method.isin(["zero_shot", "coop"])]
    on_test = where(chosen, eval_set="test")
    by_shots = where(on_test, protocol="few_shot").query("classes == trained_on")
    datasets = _datasets(on_test)
    penalties, both = datasets.query("classes == trained_on"), list(TABLE_SCORES)
    tables = [
        ("scores by number of shots", by_shots, both),
        ("scores by dataset", datasets, both),
        ("scores under covariate shift", _shifted(chosen), both),
        ("accuracy with each penalty", penalties, ["accuracy"]),
        ("ECE with each penalty", penalties, ["ece"]),
        ("accuracy by the Fisher weight", _sweep(runs, "coop_fim"), ["accuracy"]),
        ("ECE by the CMP weight", _sweep(runs, "coop_cmp"), ["ece"]),
    ]
    return [_table(number, *table, measured.not_run) for number, table in enumerate(tables, 1)]


def over_seeds(runs: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Mean and spread over seeds. Studies that share `keys` are first averaged within each seed."""
    scores = {name: (name, "mean") for name in [*TABLE_SCORES, "ece_floor"]}
    per_seed = runs.groupby([*keys, "seed"], sort=False, dropna=False).agg(
        **scores, studies=("study", "nunique")
    )
    spreads = {f"{name}_sd": (name, "std") for name in TABLE_SCORES}
    seeds = per_seed.groupby(keys, sort=False, dropna=False)
    return seeds.agg(**scores, **spreads, studies=("studies", "min")).reset_index()


def _datasets(on_test: pd.DataFrame) -> pd.DataFrame:
    """Base-to-new studies, or a setting's few-shot study where it has none, and their mean."""
    base_to_new = where(on_test, protocol="base_to_new")
    few_shot = where(on_test, protocol="few_shot")
    runs = _most_shots(
        pd.concat([base_to_new, few_shot[~few_shot.setting.isin(base_to_new.setting)]])
    )
    means = []
    for (backbone, miniature, _), group in runs.groupby(["backbone", "miniature", "protocol"]):
        if (count := group.study.nunique()) > 1:
            label = setting_label(f"mean of {count} datasets", backbone, miniature)
            means.append(_pooled(group).assign(setting=label))
    return pd.concat([runs, *means])


def _shifted(chosen: pd.DataFrame) -> pd.DataFrame:
    """Every shifted set, and for each dataset the mean over its held-out domains."""
    runs = _most_shots(chosen)
    parts = []
    for _, group in where(runs, eval_set=HELD_OUT).groupby("setting", sort=False):
        parts.append(group.assign(eval_set="held out: " + group.held_out))
        if (count := group.study.nunique()) > 1:
            parts.append(_pooled(group).assign(eval_set=f"mean of {count} held-out domains"))
    others = runs[~runs.eval_set.isin(["test", HELD_OUT])]
    names = [f"{row.held_out} {row.eval_set}".strip() for row in others.itertuples()]
    return pd.concat([*parts, others.assign(eval_set=names)])


def _sweep(runs: pd.DataFrame, method: str) -> pd.DataFrame:
    """CoOp, which is weight 0, and `method`, in the studies that tried several of its weights."""
    runs = _most_shots(runs[(runs.eval_set == "test") & (runs.classes == runs.trained_on)])
    weights = where(runs, method=method).groupby("study").candidate.nunique()
    swept = runs.study.isin(weights.index[weights > 1]) | (runs.protocol == "lambda_sweep")
    return runs[swept & runs.study.isin(weights.index) & runs.method.isin(["coop", method])]


def _most_shots(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[(runs.shots == runs.groupby("study").shots.transform("max")) | (runs.shots == 0)]


def _pooled(runs: pd.DataFrame) -> pd.DataFrame:
    """Make studies ready to average: keep the runs that all have, and only weights they share."""
    runs = runs.reset_index(drop=True)
    studies = runs.groupby(["classes", "shots", "method", "seed"]).study.transform("nunique")
    runs = runs[studies == runs.study.nunique()]
    weights = ["lambda1", "lambda2"]
    shared = runs.groupby("method")[weights].transform("nunique") == 1
    return runs.assign(**runs[weights].where(shared))


def _against_coop(runs: pd.DataFrame) -> pd.DataFrame:
    """A row per context and run, in the paper's order, with its differences from CoOp."""
    rows = over_seeds(runs, [*_CONTEXT, *_RUN, "selected"])
    rows = rows.assign(
        context=rows.groupby(_CONTEXT, sort=False).ngroup(),
        rank=rows.method.map(list(METHOD_TITLES).index),
    ).sort_values(["context", "shots", "rank", "lambda1", "lambda2"])
    shared = [*_CONTEXT, "shots"]
    coop = where(rows, method="coop")[[*shared, *TABLE_SCORES]]
    rows = rows.merge(coop, on=shared, how="left", suffixes=("", "_coop"))
    for metric in TABLE_SCORES:
        baseline = rows[f"{metric}_coop"].where(rows.method != "coop")
        rows[f"{metric}_difference"] = rows[metric] - baseline
        rows[f"{metric}_relative"] = rows[f"{metric}_difference"] / baseline.where(baseline > 0)
    return rows


def _table(
    number: int, title: str, runs: pd.DataFrame, metrics: list[str], not_run: pd.DataFrame
) -> PaperTable:
    is_sweep = "lambda_sweep" in PROTOCOLS[number]
    columns = [*_CONTEXT, *_RUN, "selected"]
    columns += [m + part for m in metrics for part in ("", "_sd", "_difference", "_relative")]
    columns += ["ece_floor"] * ("ece" in metrics)
    rows = _against_coop(runs)[columns].assign(note="")

    def shown(row: dict) -> dict[str, str]:
        entries = {
            "Setting": row["setting"],
            "Tested on": row["eval_set"] if number == 3 else "",
            "Classes": row["classes"],
            "Shots": str(row["shots"]),
            "Method": method_label(row["method"], row["lambda1"], row["lambda2"]),
        }
        for metric in metrics:
            difference, relative = row[f"{metric}_difference"], row[f"{metric}_relative"]
            in_percent = "" if pd.isna(relative) else f" ({signed(relative, digits=1)}%)"
            entries[TABLE_SCORES[metric]] = percent(row[metric], row[f"{metric}_sd"])
            entries[f"Δ {TABLE_SCORES[metric]}"] = signed(difference) + in_percent
        chosen = is_sweep and row["selected"] and row["method"] != "coop"
        return entries | {
            "Noise floor": percent(row.get("ece_floor", pd.NA)),
            "Note": "chosen on validation" if chosen else "",
        }

    missing = not_run[not_run.protocol.isin(PROTOCOLS[number])].drop_duplicates("setting")
    absent = [
        {"Setting": row.setting, TABLE_SCORES[metrics[0]]: NOT_RUN, "Note": row.reason}
        for row in missing.itertuples()
    ]
    text = pd.DataFrame([*map(shown, rows.to_dict("records")), *absent]).fillna("")
    notes = missing[["setting", "protocol"]].assign(
        note=[f"{NOT_RUN}: {r}" for r in missing.reason]
    )
    values = pd.concat([rows.astype({"shots": "Int64"}), notes])
    choice = (
        "CoOp is weight 0." if is_sweep else "Of several weights, validation chose the one shown."
    )
    title = f"CalShift Table {number}: {title}"
    return PaperTable.of(f"calshift_table{number}", title, f"{_CAPTION} {choice}", values, text)


def method_label(method: str, lambda1: float, lambda2: float) -> str:
    weights = [f"λ{i}={weight:g}" for i, weight in enumerate([lambda1, lambda2], 1) if weight > 0]
    return " ".join([METHOD_TITLES[method], *weights])
