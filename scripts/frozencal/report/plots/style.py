"""What all figures share: colours, marks, axes and titles."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

WIDTH = 9.0  # inches, for every figure, so that text is the same size throughout the page
SMALLEST_ECE = 0.01  # percent: where a log scale draws anything lower, 0 included

# Okabe and Ito's colour-blind-safe palette, less its yellow, which is faint on white.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLACK, BLUE = COLOURS[:2]
NOISE = "#D4D8DD"
MARKERS = "osD^vP<>X"
# These keep their marks from one figure to the next.
FAMILIAR = (
    ("ce", "bcalerr", "v1", "v2", "v3", "v4", "focal", "label_smoothing", "mixup", "mdfl"),
    ("zero_shot", "coop", "coop_fim", "coop_cmp", "calshift"),
)

STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#666666",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#EEEEEE",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 5,
    "figure.dpi": 150,
    "figure.titlesize": 10.5,
    "figure.titleweight": "bold",
}

Mark = dict[str, Any]


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    caption: str
    figure: Figure


def marks(names: Iterable[str]) -> dict[str, Mark]:
    """Give each name a colour and a shape, so that neither has to tell them apart alone."""
    names = list(dict.fromkeys(names))
    places = {name: group.index(name) for group in FAMILIAR for name in names if name in group}
    if len(set(places.values())) < len(places):  # a prompt trained with a probing objective
        places = {}
    unused = (place for place in count() if place not in places.values())
    return {name: _mark(places[name] if name in places else next(unused)) for name in names}


def _mark(place: int) -> Mark:
    return {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[place % len(MARKERS)]}


def dashes(marks: dict[str, Mark]) -> dict[str, Mark]:
    """For long lines, whose markers are far apart: dash those whose colour is already in use."""
    colours = [mark["color"] for mark in marks.values()]
    return {
        name: mark | {"ls": "--" if mark["color"] in colours[:index] else "-"}
        for index, (name, mark) in enumerate(marks.items())
    }


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a long label: its end may say "miniature"."""
    half = (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:half]}…{text[-half:]}"


def new_figure(title: str, height: float) -> Figure:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    figure.suptitle(shorten(title, 95), x=0.008, ha="left")
    return figure


def key(label: str, mark: Mark, **options: Any) -> Line2D:
    """A legend entry."""
    return Line2D([], [], label=shorten(label, 44), **mark, **options)


def add_legend(figure: Figure, entries: list[Artist]) -> None:
    """Put the legend under the figure, in as many columns as fit, and make room for it."""
    labels = [str(entry.get_label()) for entry in entries]
    column_width = 0.55 + 0.072 * max(map(len, labels))
    columns = min(len(entries), int(WIDTH / column_width))
    figure.legend(entries, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
    figure.set_figheight(figure.get_figheight() + 0.19 * -(-len(entries) // columns))


def log_percent(scores: Any) -> np.ndarray:
    return np.maximum(100 * np.asarray(scores, dtype=float), SMALLEST_ECE)


def log_scale(axes: Axes, which: Literal["x", "y"]) -> None:
    """Make an axis logarithmic, with plain numbers for labels. Call it after drawing."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    steps = (1, 2, 5) if high / low < 60 else (1, 3) if high / low < 2000 else (1,)
    evenly = MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(evenly if high / low < 8 else LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
