"""What all figures share: their files, colours, marks, axes and titles."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from frozencal.files import PathLike, atomic, from_plain, read_json, to_plain, write_json

Section = Literal["model", "overview", "study", "papers", "cost"]  # of the report


@dataclass(frozen=True, kw_only=True)
class FigureEntry:
    name: str  # of its files
    study: str  # "" for a figure of the whole experiment
    title: str
    caption: str
    section: Section
    inches: float  # wide


@dataclass(frozen=True)
class FigureFiles:
    entry: FigureEntry
    png: bytes
    pdf: bytes


def write_figures(folder: PathLike, figures: Iterable[FigureFiles]) -> None:
    entries = []
    for figure in figures:
        for kind, content in (("png", figure.png), ("pdf", figure.pdf)):
            with atomic(Path(folder, f"{figure.entry.name}.{kind}")) as partial:
                partial.write_bytes(content)
        entries.append(to_plain(figure.entry))
    write_json(Path(folder, "index.json"), "figures", {"figures": entries})


def read_figures(folder: PathLike) -> list[FigureFiles]:
    index = Path(folder, "index.json")
    return [
        FigureFiles(
            entry,
            png=Path(folder, f"{entry.name}.png").read_bytes(),
            pdf=Path(folder, f"{entry.name}.pdf").read_bytes(),
        )
        for entry in from_plain(list[FigureEntry], read_json(index, "figures")["figures"], index)
    ]


# What all figures share: colours, marks, axes and titles.

WIDTH = 9.0  # inches; the page shows all figures at one scale, so their text is the same size
SMALLEST_ECE = 0.01  # percent: where a log scale draws anything lower, 0 included

# Okabe and Ito's colour-blind-safe palette, less its yellow, which is faint on white.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLACK, BLUE = COLOURS[:2]
NOISE = "#D4D8DD"
MARKERS = "osD^vP<>X"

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
    section: Section = "study"


def marks(names: Iterable[str], order: Iterable[str] = ()) -> dict[str, Mark]:
    """Give each name a colour and a shape, so that neither has to tell them apart alone.

    Figures that pass the same `order` give a name the same mark.
    """
    names = list(dict.fromkeys(names))
    places = list(dict.fromkeys([*order, *names]))
    return {name: _mark(places.index(name)) for name in names}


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
    return Line2D([], [], label=shorten(label, 56), **mark, **options)


def add_legend(figure: Figure, entries: Sequence[Artist]) -> None:
    """Put the legend under the figure, in as many columns as fit, and make room for it."""
    labels = [str(entry.get_label()) for entry in entries]
    column_width = 0.55 + 0.066 * max(map(len, labels))
    columns = min(len(entries), max(1, int(figure.get_figwidth() / column_width)))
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
