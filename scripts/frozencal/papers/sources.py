"""The published numbers. Their files hold percent, as printed; these functions return fractions."""

from importlib.resources import files

import pandas as pd

ROLES = {"ts": "TS", "best_lp": "Best LP", "best_v": "Best V"}
METHOD_TITLES = {
    "zero_shot": "CLIP zero-shot",
    "coop": "CoOp",
    "coop_fim": "CoOp+FIM",
    "coop_cmp": "CoOp+CMP",
    "calshift": "CalShift (both)",
}
CALSHIFT_BACKBONE = "clip_b16"
PROBING_COST = "9 to 10 s and 32 to 52 MB of GPU memory, for one configuration on an RTX 4090"

# How we read each of CalShift's tables.
PROTOCOLS = {
    1: ["few_shot"],
    2: ["base_to_new"],
    3: ["shift", "leave_one_domain_out"],
    4: ["base_to_new"],
    5: ["base_to_new"],
    6: ["lambda_sweep"],
    7: ["lambda_sweep"],
}


def probing_scores() -> pd.DataFrame:
    """A row per ECE of Tables 1 and 3: table, dataset, backbone, role, published."""
    return _one_score_a_row(_read("probing"), list(ROLES), "role")


def probing_outcomes() -> pd.DataFrame:
    """A row per paired test behind Table 2: comparison, dataset, backbone, outcome."""
    return _read("probing_outcomes")


def calshift_scores() -> pd.DataFrame:
    """A row per score of Tables 1 to 7, with the protocol and classes that we read it as.

    `domains` is how many held-out domains the score is a mean over, and otherwise 1.
    """
    scores = _one_score_a_row(_read("calshift"), list(METHOD_TITLES), "method")
    return scores.assign(
        backbone=CALSHIFT_BACKBONE,
        protocol=[
            "leave_one_domain_out" if row.domains > 1 else PROTOCOLS[row.table][0]
            for row in scores.itertuples()
        ],
        classes=["all" if table == 3 else "base" for table in scores.table],
        lambda1=scores["lambda"].where(scores.method == "coop_fim", 0.0),
        lambda2=scores["lambda"].where(scores.method == "coop_cmp", 0.0),
    ).drop(columns="lambda")


def reference_accuracies() -> pd.DataFrame:
    """Zero-shot and CoOp accuracies of OpenAI's ViT-B/16, as reprinted by other papers."""
    references = _read("references").rename(columns={"accuracy": "published"})
    return references.assign(backbone=CALSHIFT_BACKBONE, published=references.published / 100)


def inconsistencies() -> pd.DataFrame:
    return _read("inconsistencies")


def _read(name: str) -> pd.DataFrame:
    with (files("frozencal.papers") / "published" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def _one_score_a_row(printed: pd.DataFrame, columns: list[str], name: str) -> pd.DataFrame:
    keys = [column for column in printed if column not in columns]
    scores = printed.melt(keys, var_name=name, value_name="published", ignore_index=False).dropna()
    scores = scores.sort_index(kind="stable").reset_index(drop=True)
    return scores.assign(published=scores.published / 100)
