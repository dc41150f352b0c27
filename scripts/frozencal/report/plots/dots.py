"""Dot plots, a row for each setting or test set: names stay level however many there are."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from frozencal.papers.sources import ROLES
from frozencal.report.plots import style
from frozencal.report.plots.style import Drawing, Mark
from frozencal.report.studies import StudyTables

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
