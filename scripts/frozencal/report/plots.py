"""Dot plots and curves of scores across settings, test sets and scales."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from frozencal.papers.measurements import ROLES
from frozencal.report import style
from frozencal.report.contents import StudyTables, variant_in_words
from frozencal.report.style import Drawing, Mark

# Dot plots, a row for each setting or test set: names stay level however many there are.

FAMILIES = {
    "clip": "CLIP",
    "dinov2": "DINOv2",
    "same_domain_cnn": "Same-domain CNN",
    "transfer_cnn": "Transfer CNN",
    "other": "Other backbones",
}
CHOICES = {"test": "Chosen on test, as in the paper", "validation": "Chosen on validation"}
FLOOR_CAPTION = (
    "A grey bar is the noise floor: a mark on or left of its bar cannot be told from perfect "
    "calibration."
)


def family_comparison(studies: Sequence[StudyTables]) -> Iterator[Drawing]:
    """The probing paper's Figure 1, and beside it the same choices made on validation."""
    parts = [
        study["best"].assign(group=title, row=study.setting, series=study["best"]["role"])
        for family, title in FAMILIES.items()
        for study in studies
        if study.probing and study.entry.family == family
    ]
    if not parts:
        return
    points = pd.concat(parts).dropna(subset="ece")
    points = pd.concat(points[points["role"] == role] for role in ROLES)
    if points["role"].nunique() < 2:
        return
    points["series"] = points["series"].map(ROLES)
    title = "Test ECE by backbone family"
    rows = pd.concat(parts)[["group", "row"]]
    plot = DotPlot(title, rows, points, style.marks(ROLES.values()))
    for axes, (chosen_on, heading) in zip(plot.panels, CHOICES.items(), strict=True):
        plot.draw_ece(axes, points[points["chosen_on"] == chosen_on])
        axes.set_title(heading)
    limits = [limit for axes in plot.panels for limit in axes.get_xlim()]
    for axes in plot.panels:
        axes.set_xlim(min(limits), max(limits))
        style.log_scale(axes, "x")
    caption = (
        "TS is temperature scaling of the cross-entropy probe, Best LP the best calibration-aware "
        "objective, Best V the best of V1 to V4. Choosing on test flatters; the right panel is "
        f"what you can act on. {FLOOR_CAPTION}"
    )
    yield Drawing("probing_figure1", title, caption, plot.figure, "papers")


def prompt_comparison(studies: Sequence[StudyTables]) -> Iterator[Drawing]:
    """One figure a protocol: every prompt method on every setting."""
    prompts = [study for study in studies if not study.probing and not study.finalists.empty]
    for protocol in dict.fromkeys(study.entry.protocol for study in prompts):
        members = [study for study in prompts if study.entry.protocol == protocol]
        points = pd.concat(map(_as_trained, members))
        points = points.assign(group=points["classes"].str.capitalize() + " classes")
        title = f"Prompts, {members[0].protocol}: accuracy and ECE"
        caption = (
            "Scores on the test set or the held-out domain, before post-hoc calibration, at the "
            f"largest number of shots, with lambdas chosen on validation. {FLOOR_CAPTION}"
        )
        figure = score_dots(title, points, members[0].legend_order)
        yield Drawing(f"prompting_{protocol}", title, caption, figure, "overview")


def _as_trained(study: StudyTables) -> pd.DataFrame:
    rows = study.uncalibrated_finalists
    return rows.assign(row=study.setting, series=study.method_titles(rows["method"]))


def score_dots(title: str, points: pd.DataFrame, order: Iterable[str] = ()) -> Figure:
    """Accuracy beside ECE, for summary rows that also have a group, a row and a series."""
    plot = DotPlot(title, points[["group", "row"]], points, style.marks(points["series"], order))
    left, right = plot.panels
    plot.draw(left, points, 100 * points["accuracy"].to_numpy(float))
    left.set_xlabel("Accuracy (%)")
    left.locator_params(axis="x", nbins=5)
    plot.draw_ece(right, points)
    return plot.figure


class DotPlot:
    """Two panels that share grouped rows. Within a row each series has its own lane."""

    def __init__(
        self, title: str, rows: pd.DataFrame, points: pd.DataFrame, marks: dict[str, Mark]
    ) -> None:
        self.marks = {name: mark for name, mark in marks.items() if name in set(points["series"])}
        self.places: dict[tuple[str, str], int] = {}
        labels: list[str] = []
        for group, members in rows.drop_duplicates().groupby("group", sort=False):
            labels.append(str(group))
            for row in members["row"]:
                self.places[str(group), row] = len(labels)
                labels.append(style.shorten(row, 52))
        row_height = 0.08 + 0.08 * max(3, len(self.marks))  # inches
        is_row = np.isin(np.arange(len(labels)), list(self.places.values()))
        edges = np.cumsum([0, *np.where(is_row, row_height, 0.22)])
        self.centres, self.lane = (edges[:-1] + edges[1:]) / 2, 0.8 * row_height / len(self.marks)

        self.figure = style.new_figure(title, 1.15 + edges[-1])
        self.panels = self.figure.subplots(1, 2)
        for axes in self.panels:
            axes.set(ylim=(edges[-1], 0), yticks=[])
            axes.tick_params(axis="y", length=0)
            axes.grid(False, axis="y")
            axes.hlines(
                edges[1:-1], 0, 1, transform=axes.get_yaxis_transform(), colors="#E4E4E4", lw=0.6
            )
        self.panels[0].set_yticks(self.centres, labels)
        for label, plain in zip(self.panels[0].get_yticklabels(), is_row, strict=True):
            label.set_fontweight("normal" if plain else "bold")
        entries: list[Artist] = [style.key(name, mark, ls="") for name, mark in self.marks.items()]
        style.add_legend(self.figure, [*entries, Patch(color=style.NOISE, label="noise floor")])

    def draw(self, axes: Axes, points: pd.DataFrame, values: np.ndarray) -> None:
        heights = self._heights(points)
        for name, mark in self.marks.items():
            own = (points["series"] == name).to_numpy()
            axes.plot(values[own], heights[own], ls="", **mark)

    def draw_ece(self, axes: Axes, points: pd.DataFrame) -> None:
        floor, ceiling = style.log_percent(points[["ece_floor", "ece_floor_high"]]).T
        axes.hlines(self._heights(points), floor, ceiling, colors=style.NOISE, lw=4)
        self.draw(axes, points, style.log_percent(points["ece"]))
        axes.set_xlabel("ECE (%, log scale)")
        style.log_scale(axes, "x")

    def _heights(self, points: pd.DataFrame) -> np.ndarray:
        places = [self.places[row] for row in zip(points["group"], points["row"], strict=True)]
        lanes = np.array([list(self.marks).index(name) for name in points["series"]])
        return self.centres[places] + self.lane * (lanes - (len(self.marks) - 1) / 2)


# Scores along a scale: search budget, corruption strength, shots and lambdas.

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
