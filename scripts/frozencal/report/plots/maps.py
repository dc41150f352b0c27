"""Hyperparameter maps: each objective's validation score over its grid."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from frozencal.report.plots import style
from frozencal.report.plots.style import Drawing
from frozencal.report.studies import StudyTables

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
