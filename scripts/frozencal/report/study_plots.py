"""A study's calibration on the test set, and its hyperparameter maps."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from frozencal.report import style
from frozencal.report.contents import StudyTables, variant_in_words
from frozencal.report.plots import FLOOR_CAPTION, score_dots
from frozencal.report.style import Drawing

# A study's calibration on the test set: reliability diagrams, and accuracy beside ECE.

MOST_DIAGRAMS_IN_A_ROW = 4
BAND = "#C6DCEC"
COUNTS = "#8A929B"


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


def accuracy_and_ece(study: StudyTables) -> Iterator[Drawing]:
    """A row for each model and method, so that equal scores hide nothing."""
    if len(methods := study.finalists) < 2:
        return
    groups = methods["classes"].str.capitalize() + " classes"
    if study.probing:
        groups = methods["variant"].map(variant_in_words).str.capitalize().replace("", "Methods")
    elif study.entry.held_out:
        groups = pd.Series("Held-out domain", methods.index)
    parts = [methods.assign(group=groups, row=study.method_titles(methods["objective"]))]
    if len(models := study.as_models):
        parts.insert(0, models.assign(group="As one model", row=models["name"]))
    columns = ["group", "row", "calibrator", "accuracy", "ece", "ece_floor", "ece_floor_high"]
    points = pd.concat(part[columns] for part in parts)
    titles = {
        name: f"with {study.entry.title_of(name)}" if name else "without a calibrator"
        for name in ["", *methods["calibrator"]]
    }
    points = points.assign(series=points["calibrator"].map(titles))
    caption = (
        f"On the test set. {'' if study.given else 'A method has its mean over seeds. '}"
        f"{FLOOR_CAPTION}"
    )
    figure = score_dots(study.label, points, titles.values())
    yield Drawing("accuracy_ece", "Accuracy and ECE", caption, figure)


# Hyperparameter maps: each objective's validation score over its grid.

# All maps are drawn on one canvas, measured in inches: twenty Axes would take seconds.
COLUMNS = 4
SLOT_WIDTH, SLOT_HEIGHT = style.WIDTH / COLUMNS, 1.75
MAP_WIDTH, MAP_HEIGHT = 1.5, 0.85
HEADER, FOOTER = 0.3, 0.65
SCORE_NAMES = {"ece": "ECE (%)", "nll": "NLL", "brier": "Brier score"}
COLOUR_MAP = colormaps["cividis_r"].with_extremes(bad="white")


def hyperparameter_maps(study: StudyTables) -> Iterator[Drawing]:
    sweep = study["sweep"][~study.has_role(study["sweep"]["method"], "converged")]
    if sweep.empty:
        return
    score = sweep["select_on"].iloc[0]
    values = sweep[f"val_{score}"].astype(float) * (100 if score == "ece" else 1)
    sweep = sweep.assign(score=values.clip(lower=1e-3).where(sweep["eligible"].astype(bool)))
    grids = [
        (f"{style.shorten(study.entry.title_of(str(method)), 17)}, {variant}", rows)
        for (method, variant), rows in sweep.groupby(["method", "variant"], sort=False)
        if len(rows) > 1 and rows["selected"].any()
    ]
    if not grids:
        return
    height = HEADER + SLOT_HEIGHT * -(-len(grids) // COLUMNS) + FOOTER
    figure = Figure(figsize=(style.WIDTH, height))
    canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, style.WIDTH), ylim=(height, 0))
    canvas.set_axis_off()
    canvas.text(0.07, 0.2, style.shorten(study.label, 95), size=10.5, weight="bold")
    low, high = sweep["score"].min(), sweep["score"].max()
    scale = LogNorm(low, max(high, 1.01 * low))
    for index, (name, rows) in enumerate(grids):
        line, column = divmod(index, COLUMNS)
        left, top = column * SLOT_WIDTH + 0.6, HEADER + line * SLOT_HEIGHT + 0.42
        _draw_map(canvas, left, top, name, rows, scale)
    bar = figure.add_axes((0.3, 0.47 / height, 0.4, 0.1 / height))
    label = f"Validation {SCORE_NAMES[score]}, log scale; lighter is better"
    figure.colorbar(ScalarMappable(scale, COLOUR_MAP), bar, orientation="horizontal", label=label)
    style.log_scale(bar, "x")
    caption = (
        "Mean validation score over seeds; 1L reads the last layer, and 2L two layers. "
        "The box marks the selected configuration; any third "
        "parameter is held at its selected value. Blank ones diverged or were not clearly above "
        "chance. Where a winner is at the grid's edge, a wider grid may do better."
    )
    yield Drawing("hyperparameters", "Hyperparameter maps", caption, figure)


def _draw_map(
    canvas: Axes, left: float, top: float, name: str, rows: pd.DataFrame, scale: LogNorm
) -> None:
    grid = pd.DataFrame(map(json.loads, rows["params"]))
    selected = int(np.argmax(rows["selected"].to_numpy(bool)))
    winner = grid.iloc[selected]
    varied = sorted((key for key in grid if grid[key].nunique() > 1), key=lambda key: key == "lr")
    shown, held = varied[:2], varied[2:]
    in_slice = (grid[held] == winner[held]).all(axis=1).to_numpy()
    points = grid[shown].assign(_score=rows["score"].to_numpy(), _single=0)[in_slice]
    across, down = ["_single", *shown][-2:]
    scores = points.pivot(index=down, columns=across, values="_score").sort_index(ascending=False)

    xs = np.linspace(left, left + MAP_WIDTH, scores.shape[1] + 1)
    ys = np.linspace(top, top + MAP_HEIGHT, scores.shape[0] + 1)
    canvas.pcolormesh(xs, ys, scores.to_numpy(float), norm=scale, cmap=COLOUR_MAP)
    x = scores.columns.get_loc(winner.get(across, 0))
    y = scores.index.get_loc(winner[down])
    box = (xs[x], ys[y]), xs[1] - xs[0], ys[1] - ys[0]
    canvas.add_artist(Rectangle(*box, fill=False, color=style.BLACK, lw=1.6))

    small: dict[str, Any] = {"size": 7.5, "color": "#333333"}
    for centre, text in _ticks(ys, scores.index, most=7):
        canvas.text(left - 0.04, centre, text, ha="right", va="center", **small)
    canvas.text(left - 0.42, ys.mean(), down, ha="center", va="center", rotation=90, **small)
    if across in shown:
        for centre, text in _ticks(xs, scores.columns, most=5):
            canvas.text(centre, ys[-1] + 0.04, text, ha="center", va="top", **small)
        fixed = "".join(f", at {key} {_number(winner[key])}" for key in held)
        canvas.text(xs.mean(), ys[-1] + 0.19, across + fixed, ha="center", va="top", **small)
    canvas.text(left, top - 0.21, name, size=8.5, weight="bold")
    if edge := rows["at_edge"].iloc[selected]:
        canvas.text(left, top - 0.07, f"▲ at edge: {edge}", size=7.5, color="#B24A00")


def _ticks(edges: np.ndarray, values: pd.Index, most: int) -> list[tuple[float, str]]:
    centres = (edges[:-1] + edges[1:]) / 2
    step = -(-len(values) // most)
    return list(zip(centres, map(_number, values), strict=True))[::step]


def _number(value: float) -> str:
    """Write 0.0003 as 3e-4, which fits under a map."""
    return (
        np.format_float_scientific(value, 2, trim="-", exp_digits=1)
        if 0 < value < 0.01
        else f"{value:g}"
    )
