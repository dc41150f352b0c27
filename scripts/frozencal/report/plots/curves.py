"""Scores along a scale: search budget, corruption strength, shots and lambdas."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from frozencal.report.plots import style
from frozencal.report.plots.dots import FLOOR_CAPTION, score_dots
from frozencal.report.plots.style import Drawing
from frozencal.report.studies import StudyTables, variant_in_words

CORRUPTED_SET = r"^(?P<corruption>blur|noise|jpeg|contrast)-(?P<x>[1-5])$"
BARS = "Bars are one standard deviation over seeds."
LAMBDAS = {"lambda1": "lambda1 (Fisher penalty)", "lambda2": "lambda2 (CMP penalty)"}


def equal_budget(study: StudyTables) -> Iterator[Drawing]:
    rows = study["budget"].dropna(subset="expected_val_ece")
    rows = rows[~study.has_role(rows["method"], "converged")]
    rows = rows.assign(series=study.method_titles(rows["method"]))
    if rows["budget"].nunique() < 2 or rows["series"].nunique() < 2:
        return
    marks = style.dashes(style.marks(rows["series"], study.legend_order))
    panels = list(rows.groupby("variant", sort=False))
    figure = style.new_figure(study.label, 3.4)
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (variant, points) in zip(grid, panels, strict=True):
        for name, curve in points.groupby("series", sort=False):
            curve = curve[curve["budget"] <= curve["grid_size"]].sort_values("budget")
            ece = style.log_percent(curve["expected_val_ece"])
            axes.plot(curve["budget"], ece, markevery=[0, -1], **marks[str(name)])
        axes.set_title(variant_in_words(str(variant)).capitalize())
        axes.set_xlabel("Configurations tried (log scale)")
    grid[0].set_ylabel("Expected validation ECE (%, log scale)")
    style.log_scale(grid[0], "x")
    style.log_scale(grid[0], "y")
    style.add_legend(figure, [style.key(name, mark) for name, mark in marks.items()])
    caption = (
        "The validation ECE to expect from trying so many configurations at random and selecting "
        "one as the study did. Compare objectives at the same budget: a larger grid does better "
        "partly by luck. Each line ends at its grid's size."
    )
    yield Drawing("budget", "Equal search budgets", caption, figure)


def shift(study: StudyTables) -> Iterator[Drawing]:
    """Curves over the strength of each corruption, and a dot plot of the other shifted sets."""
    rows = study["summary"]
    rows = rows[rows["candidate"].isin(study.headliners) & (rows["classes"] != "new")]
    rows = rows.assign(series=rows["candidate"].map(study.title))
    rows = rows.join(rows["eval_set"].astype(str).str.extract(CORRUPTED_SET))
    clean = rows[rows["eval_set"] == "test"].assign(x=0)
    panels = {
        f"Strength of {name}": pd.concat([clean, corrupted.astype({"x": int})])
        for name, corrupted in rows.groupby("corruption", sort=False)
    }
    unchanged = "Heads and calibrators are those fitted on clean data; nothing is retrained."
    if panels:
        caption = f"Strength 0 is the clean test set. {unchanged} {BARS}"
        yield Drawing("corruptions", "Corrupted images", caption, _curves(study, panels))
    others = rows[rows["corruption"].isna()]
    if others["eval_set"].nunique() > 1:
        points = others.assign(group="Scored on", row=others["eval_set"])
        caption = f"{unchanged} {FLOOR_CAPTION}"
        yield Drawing("domains", "Other domains", caption, score_dots(study.label, points))


def shots(study: StudyTables) -> Iterator[Drawing]:
    rows = _prompts_as_trained(study)
    rows = rows[rows["selected"].astype(bool)]
    if rows[rows["shots"] > 0]["shots"].nunique() < 2:
        return
    rows = rows.assign(x=rows["shots"].where(rows["shots"] > 0))
    panels = {
        f"Shots per class{_subset(classes)}": points
        for classes, points in rows.groupby("classes", sort=False)
    }
    caption = f"Scores before post-hoc calibration, with lambdas chosen on validation. {BARS}"
    yield Drawing("shots", "Shots", caption, _curves(study, panels, log_x=True))


def lambdas(study: StudyTables) -> Iterator[Drawing]:
    rows = _prompts_as_trained(study)
    rows = rows[rows["shots"] == rows["shots"].max()]
    panels = {}
    for classes, members in rows.groupby("classes", sort=False):
        baseline = members[study.has_role(members["method"], "baseline")].assign(x=float("nan"))
        for name, other in zip(LAMBDAS, reversed(LAMBDAS), strict=True):
            lines = []
            for _, runs in members.groupby("method", sort=False):
                held = runs[other].astype(float).fillna(0)
                line = runs[held.isin(held[runs["selected"].astype(bool)])]
                if line[name].nunique() > 1:
                    lines.append(line.assign(x=line[name]))
            if lines:
                panels[LAMBDAS[name] + _subset(classes)] = pd.concat([baseline, *lines])
    if panels:
        caption = (
            "Scores at the largest number of shots, with the other lambda at the value chosen "
            f"on validation. {BARS}"
        )
        yield Drawing("lambdas", "Penalty weights", caption, _curves(study, panels))


def _prompts_as_trained(study: StudyTables) -> pd.DataFrame:
    rows = study.on_test("summary")
    rows = rows[(rows["calibrator"] == "") & rows["shots"].notna()]
    return rows.assign(series=study.method_titles(rows["method"]))


def _subset(classes: object) -> str:
    return "" if classes == "all" else f"\n{classes} classes"


def _curves(study: StudyTables, panels: dict[str, pd.DataFrame], *, log_x: bool = False) -> Figure:
    """Accuracy above ECE, a column a panel. A series without an `x` is drawn as a level line."""
    names = [name for points in panels.values() for name in points["series"]]
    marks = style.marks(names, study.legend_order if {*names} <= {*study.legend_order} else ())
    figure = style.new_figure(study.label, 4.2)
    grid = figure.subplots(2, len(panels), sharex="col", sharey="row", squeeze=False)
    entries = {}
    for column, (label, points) in zip(grid.T, panels.items(), strict=True):
        for name, line in points.groupby("series", sort=False):
            line, mark = line.sort_values("x"), marks[str(name)]
            level = line["x"].isna().all()
            look = {"color": mark["color"], "ls": "--", "lw": 1} if level else mark
            entries[name] = style.key(str(name), look)
            for axes, score in zip(column, ("accuracy", "ece"), strict=True):
                mean, spread = 100 * line[[score, f"{score}_sd"]].to_numpy(float).T
                if level:
                    axes.axhline(mean[0], **look)
                else:
                    axes.plot(line["x"], mean, **look)
                    axes.vlines(line["x"], mean - spread, mean + spread, mark["color"], lw=0.8)
        if log_x:
            column[1].set_xscale("log")
            column[1].minorticks_off()
        ticks = sorted(points["x"].dropna().unique())
        column[1].set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        column[1].set_xlabel(label)
    for axes, label in zip(grid[:, 0], ("Accuracy (%)", "ECE (%)"), strict=True):
        axes.set_ylabel(label)
        axes.yaxis.set_major_locator(MaxNLocator(4))
    grid[1, 0].set_ylim(bottom=0)
    style.add_legend(figure, list(entries.values()))
    return figure
