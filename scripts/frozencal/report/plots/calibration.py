"""A study's calibration on the test set: reliability diagrams, and accuracy against ECE."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch

from frozencal.report.plots import style
from frozencal.report.plots.style import Drawing
from frozencal.report.studies import StudyTables, variant_in_words

MOST_DIAGRAMS_IN_A_ROW = 4
BAND = "#C6DCEC"
COUNTS = "#8A929B"
RING = {"marker": "o", "ms": 14, "mfc": "none", "color": style.BLACK, "ls": ""}


def reliability(study: StudyTables) -> Iterator[Drawing]:
    """A diagram for each headline candidate, with its bins' counts underneath."""
    bins, names = study.on_test("reliability"), study.headliners
    for classes, rows in bins[bins["candidate"].isin(names)].groupby("classes", sort=False):
        shown = [name for name in names if name in set(rows["candidate"])]
        lines = -(-len(shown) // MOST_DIAGRAMS_IN_A_ROW)
        columns = -(-len(shown) // lines)
        subset = f", {classes} classes" if classes in ("base", "new") else ""
        figure = style.new_figure(study.label + subset, 0.4 + lines * (3.1 if columns > 2 else 3.9))
        grid = figure.add_gridspec(2 * lines, columns, height_ratios=[4, 1] * lines)
        for index, name in enumerate(shown):
            line, column = divmod(index, columns)
            above, below = (figure.add_subplot(grid[2 * line + part, column]) for part in (0, 1))
            _diagram(above, below, rows[rows["candidate"] == name], rows["count"].max())
            heading = textwrap.fill(style.shorten(study.title(name), 90), 104 // columns)
            above.set_title(heading)
            if column:
                above.tick_params(labelleft=False)
                below.tick_params(labelleft=False)
            else:
                above.set_ylabel("Accuracy (%)")
                below.set_ylabel("Count")
        observed = style.key("observed accuracy", {"color": style.BLUE, "marker": "o"})
        style.add_legend(figure, [observed, Patch(color=BAND, label="range of a calibrated model")])
        caption = (
            "Accuracy in each bin of confidence, on the test set. Points under the diagonal are "
            "overconfident; a perfectly calibrated model would mostly stay inside the band. "
            "Counts are examples per seed, on a log scale."
        )
        yield Drawing(f"reliability_{classes or 'all'}", f"Reliability{subset}", caption, figure)


def _diagram(above: Axes, below: Axes, bins: pd.DataFrame, most: float) -> None:
    bins = bins[bins["count"] > 0]
    lower, upper, confidence, accuracy, band_low, band_high = (
        100
        * bins[["lower", "upper", "confidence", "accuracy", "band_low", "band_high"]]
        .to_numpy(float)
        .T
    )
    above.add_collection(_boxes(lower, upper, band_low, band_high, BAND))
    above.plot([0, 100], [0, 100], color=COUNTS, lw=0.8, ls="--")
    above.plot(confidence, accuracy, color=style.BLUE, marker="o", ms=3.5, clip_on=False)
    above.set(xlim=(0, 100), ylim=(0, 100), xticks=[], yticks=[0, 50, 100])
    heights = np.log10(1 + bins["count"].to_numpy(float))
    below.add_collection(_boxes(lower, upper, 0 * heights, heights, COUNTS))
    below.set(xlim=(0, 100), ylim=(0, np.log10(1 + most)), xticks=[0, 50, 100])
    halfway = [10 ** round(np.log10(most) / 2)] if most > 60 else []
    ticks = [0, *halfway, round(most)]
    below.set_yticks(np.log10(1 + np.array(ticks)), [f"{tick:,}" for tick in ticks])
    below.set_xlabel("Confidence (%)")


def _boxes(
    left: np.ndarray, right: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str
) -> PolyCollection:
    """A box for each bin, as one artist: separate bars are several times slower to draw."""
    corners = np.stack([[left, left, right, right], [low, high, high, low]]).T
    return PolyCollection(list(corners), color=colour, linewidths=0.3)


def accuracy_against_ece(study: StudyTables) -> Iterator[Drawing]:
    """Every finalist as a point, a panel for each variant (probes) or set of classes (prompts)."""
    rows = study.finalists
    is_usual = (rows["calibrator"] == "") | study.has_role(rows["calibrator"], "baseline")
    rows = rows[is_usual | rows["candidate"].isin(study.headliners)]
    rows = rows.assign(series=study.method_titles(rows["objective"]))
    if len(rows) < 2:
        return
    panels = list(rows.groupby("variant" if study.probing else "classes", sort=False))
    marks = style.marks(rows["series"], study.legend_order)
    figure = style.new_figure(study.label, 3.5)
    grid = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    recommended = study.recommended
    for axes, (heading, points) in zip(grid, panels, strict=True):
        for point in points.itertuples():
            place = style.log_percent(point.ece), 100 * point.accuracy
            mark = marks[point.series]
            fill = "none" if point.calibrator else mark["color"]
            axes.plot(*place, ms=6.5, mfc=fill, **mark)
            if point.candidate == recommended:
                axes.plot(*place, **RING)
        floor, ceiling = style.log_percent(points[["ece_floor", "ece_floor_high"]].median())
        axes.axvspan(floor, ceiling, color=style.NOISE, alpha=0.6, lw=0, zorder=0)
        where = "held-out domain" if study.entry.held_out else f"{heading} classes"
        axes.set_title((variant_in_words(str(heading)) if study.probing else where).capitalize())
        axes.set_xlabel("Test ECE (%, log scale)")
        axes.margins(0.08)
    grid[0].set_ylabel("Test accuracy (%)")
    low, high = grid[0].get_ylim()
    grid[0].set_yticks([tick for tick in grid[0].get_yticks() if low <= tick <= min(high, 100)])
    style.log_scale(grid[0], "x")
    entries: list[Artist] = [style.key(name, mark, ls="") for name, mark in marks.items()]
    if (rows["calibrator"] != "").any():
        entries.append(style.key("hollow: with a calibrator", RING | {"ms": 5, "color": COUNTS}))
    entries.append(Patch(color=style.NOISE, label="noise floor"))
    if recommended in set(rows["candidate"]):
        entries.append(style.key("recommended", RING | {"ms": 12}))
    style.add_legend(figure, entries)
    caption = (
        "Up and left is better. Filled marks are methods as trained, and hollow ones have a "
        "calibrator on top. The grey band is the typical noise floor."
    )
    yield Drawing("accuracy_ece", "Accuracy against ECE", caption, figure)
