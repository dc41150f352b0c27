"""Each published number beside ours, from the studies that follow the papers' recipe."""

from collections.abc import Sequence

import pandas as pd

from frozencal.papers import measurements as sources
from frozencal.papers.calshift import TABLE_SCORES, method_label, over_seeds
from frozencal.papers.measurements import (
    HELD_OUT,
    OTHER_VIEWS,
    Measurements,
    PaperTable,
    setting_label,
    where,
)
from frozencal.papers.shown import NOT_RUN, percent, signed

# How far from a reference our accuracy may lie. Zero-shot differs by preprocessing alone; CoOp
# also draws other shots, so its tolerance widens to two of our standard deviations over seeds.
TOLERANCES = {"zero_shot": 0.01, "coop": 0.02}

CONDITION = ["dataset", "backbone", "protocol", "eval_set", "classes", "shots"]
RUN = ["method", "lambda1", "lambda2"]

_COLUMNS = [
    *["paper", "table", "dataset", "backbone", "quantity", "metric"],
    *["published", "ours", "ours_sd", "ece_floor", "note"],
]


def reproduction_table(measured: Measurements, papers: Sequence[str]) -> PaperTable:
    builders = {"probing": _probing_rows, "calshift": _calshift_rows}
    rows = pd.concat(builders[paper](measured).assign(paper=paper) for paper in papers)
    rows = _finish(rows, measured)[_COLUMNS]
    text = pd.DataFrame(
        {
            "Source": f"{row.paper}, Table {row.table}",
            "Setting": setting_label(row.dataset, row.backbone),
            "Quantity": f"{TABLE_SCORES[row.metric]} of {row.quantity}",
            "Published": percent(row.published, digits=3 if row.paper == "probing" else 2),
            "Ours": percent(row.ours, row.ours_sd, digits=3 if row.paper == "probing" else 2)
            or NOT_RUN,
            "Δ": signed(row.ours - row.published),
            "Noise floor": percent(row.ece_floor),
            "Note": row.note,
        }
        for row in rows.itertuples()
    )
    caption = (
        "In percent; ours is the mean ± standard deviation over seeds, and what ran comes first. A "
        "subset, a miniature, another backbone or any change of recipe but the number of views "
        "does not count as a run."
    )
    return PaperTable.of("reproduction", "Published numbers beside ours", caption, rows, text)


def reference_check(measured: Measurements) -> pd.DataFrame:
    """The reference accuracies with ours, the tolerance, and the outcome."""
    keys = ["dataset", "backbone", "eval_set", "classes", "method", "shots"]
    runs = where(_comparable_prompts(measured), held_out="")
    ours = over_seeds(runs, [*keys, "study", "note"]).drop_duplicates(keys)  # protocols repeat runs
    rows = _beside(sources.reference_accuracies(), ours, keys)
    rows = rows.assign(ours=rows.accuracy, ours_sd=rows.accuracy_sd, protocol=None)
    seed_noise = 2 * rows.ours_sd.where(rows.method == "coop").fillna(0)
    tolerance = rows.method.map(TOLERANCES).clip(lower=seed_noise)
    agrees = ((rows.ours - rows.published).abs().round(9) <= tolerance).map(
        {True: "agrees", False: "differs"}
    )
    rows = rows.assign(tolerance=tolerance, outcome=agrees.where(rows.ours.notna(), NOT_RUN))
    scores = ["published", "ours", "ours_sd", "tolerance", "outcome"]
    return _finish(rows, measured)[[*keys, *scores, "source", "note"]]


def references_table(measured: Measurements) -> PaperTable:
    rows = reference_check(measured)
    text = pd.DataFrame(
        {
            "Setting": setting_label(row.dataset, row.backbone),
            "Accuracy of": _quantity(sources.METHOD_TITLES[row.method], row._asdict()),
            "Published": percent(row.published),
            "Ours": percent(row.ours, row.ours_sd),
            "Tolerance": "" if pd.isna(row.ours) else percent(row.tolerance),
            "Outcome": row.outcome,
            "Source": row.source,
            "Note": row.note,
        }
        for row in rows.itertuples()
    )
    caption = (
        "Zero-shot and CoOp accuracies of OpenAI's ViT-B/16 in percent, as later papers reprint "
        "them. Agreement here checks our code; agreement with CalShift's own rows is a finding."
    )
    return PaperTable.of("references", "Reference accuracies beside ours", caption, rows, text)


def inconsistencies_table(papers: Sequence[str]) -> PaperTable:
    rows = sources.inconsistencies()
    rows = rows[rows.paper.isin(papers)]
    text = rows.rename(columns=lambda name: name.replace("_", " ").capitalize())
    caption = "What to know before reading a gap between a paper's numbers and ours."
    return PaperTable.of("inconsistencies", "The papers' own inconsistencies", caption, rows, text)


def _probing_rows(measured: Measurements) -> pd.DataFrame:
    ours = where(measured.faithful().best, chosen_on="test")
    keys = ["dataset", "backbone", "role"]
    scores = ours[[*keys, "ece", "ece_sd", "ece_floor", "note"]]
    rows = _beside(sources.probing_scores(), scores, keys)
    rows = rows.rename(columns={"ece": "ours", "ece_sd": "ours_sd"})
    return rows.assign(quantity=rows.role.map(sources.ROLES), metric="ece", protocol="")


def _calshift_rows(measured: Measurements) -> pd.DataFrame:
    published = sources.calshift_scores()
    # Table 1 prints CLIP under every number of shots; our one zero-shot score meets them all.
    shots = published.shots.mask(published.method == "zero_shot", 0)
    printed = published.assign(shots=published.shots.where(published.table == 1, shots))
    quantities = [
        _quantity(method_label(row["method"], row["lambda1"], row["lambda2"]), row)
        for row in printed.to_dict("records")
    ]
    published = published.assign(quantity=quantities, shots=shots)
    ours = over_seeds(_comparable_prompts(measured), [*CONDITION, *RUN, "note"])
    ours = ours.rename(columns={"studies": "domains"})  # so a mean needs all of its domains
    rows = _beside(published, ours, [*CONDITION, *RUN, "domains"])
    is_ece = rows.metric == "ece"
    untrainable = (rows.shots == 0) & (rows.method != "zero_shot")
    return rows.assign(
        ours=rows.ece.where(is_ece, rows.accuracy),
        ours_sd=rows.ece_sd.where(is_ece, rows.accuracy_sd),
        ece_floor=rows.ece_floor.where(is_ece),
        note=rows.note.mask(untrainable, "nothing to train on"),
    )


def _comparable_prompts(measured: Measurements) -> pd.DataFrame:
    """Each notes how it differs from the paper. Zero-shot sees no views, so it does not differ."""
    runs = measured.faithful(OTHER_VIEWS).prompts
    return runs.assign(note=runs.changes.mask(runs.method == "zero_shot", ""))


def _quantity(method: str, row: dict) -> str:
    tested_on = {"test": f"{row['classes']} classes", HELD_OUT: "held-out domains"}
    shots = [f"{row['shots']}-shot"] if row["shots"] or row["method"] != "zero_shot" else []
    return ", ".join([method, *shots, tested_on.get(row["eval_set"], row["eval_set"])])


def _beside(published: pd.DataFrame, ours: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Every published row, with our columns where we have it. `ours` may be empty and untyped."""
    return published.merge(ours.astype(published.dtypes[keys].to_dict()), on=keys, how="left")


def _finish(rows: pd.DataFrame, measured: Measurements) -> pd.DataFrame:
    """Put first what ran, and say why the rest did not."""
    rows = rows.astype({"ours": float, "ours_sd": float}).fillna({"note": ""})
    settings = list(zip(rows.dataset, rows.backbone, rows.protocol, strict=True))
    reasons = {setting: measured.why_not_run(*setting) for setting in set(settings)}
    notes = [
        note or (reasons[setting] if pd.isna(ours) else "")
        for note, setting, ours in zip(rows.note, settings, rows.ours, strict=True)
    ]
    return rows.assign(note=notes).sort_values("ours", key=pd.isna, kind="stable")
