"""Draw results.png from the table that opens results.md: python docs/draw_results.py"""

import re
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

PAGE = Path(__file__).with_name("results.md")
_NUMBER = r"(\d+\.\d+)"
_ROW = rf"^\| ([^|]+) \| {_NUMBER} \| {_NUMBER} (?:± {_NUMBER}|\({_NUMBER} to {_NUMBER}\))"


class Score(NamedTuple):
    name: str
    published: float
    ours: float
    low: float
    high: float


def scores_in(table: str) -> list[Score]:
    scores = []
    for name, published, ours, spread, low, high in re.findall(_ROW, table, re.MULTILINE):
        ends = [float(ours) + sign * float(spread) for sign in (-1, 1)] if spread else [low, high]
        scores.append(Score(name, *map(float, [published, ours, *ends])))
    return scores


def draw(scores: list[Score]) -> Figure:
    panels = {
        f"{metric} (%)": [each for each in scores if metric.lower() in each.name.lower()]
        for metric in ("Accuracy", "ECE")
    }
    figure = Figure(figsize=(8, 1.5 + 0.28 * len(scores)), layout="constrained")
    grid = figure.subplots(2, height_ratios=[len(each) for each in panels.values()])
    for axes, (label, shown) in zip(grid, panels.items(), strict=True):
        names, published, ours, low, high = zip(*shown, strict=True)
        axes.hlines(names, low, high, color="C0")
        axes.plot(ours, names, "o", color="C0", label="Ours, with the table's spread or interval")
        axes.plot(published, names, "D", color="C1", fillstyle="none", label="Published")
        axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        axes.grid(alpha=0.25)
    # On a linear axis, one large published ECE would hide the differences among the small ones.
    grid[1].set_xscale("log", base=2)
    grid[1].xaxis.set_major_formatter("{x:g}")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


if __name__ == "__main__":
    opening = PAGE.read_text(encoding="utf-8").partition("\n## ")[0]
    draw(scores_in(opening)).savefig(PAGE.with_suffix(".png"), dpi=110)
