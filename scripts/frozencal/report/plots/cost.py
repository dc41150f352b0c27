"""Where the time and the memory went."""

from collections.abc import Iterator, Sequence

from frozencal.records.experiment import JobUsage
from frozencal.report.plots import style
from frozencal.report.plots.style import Drawing
from frozencal.report.usage import duration, usage_by_rule


def time_and_memory(usage: Sequence[JobUsage]) -> Iterator[Drawing]:
    rules = usage_by_rule(usage).fillna(0)
    if rules.empty:
        return
    title = "Measured time and memory"
    figure = style.new_figure(title, 0.75 + 0.24 * len(rules))
    panels = (
        ("Time of all jobs", "seconds", duration),
        ("Peak memory of one job", "peak_mb", "{:,.0f} MB".format),
    )
    grid = figure.subplots(1, 2, sharey=True)
    for axes, (heading, column, write) in zip(grid, panels, strict=True):
        bars = axes.barh(rules.index, rules[column], height=0.65, color=style.BLUE)
        axes.bar_label(bars, [write(value) for value in rules[column]], padding=3)
        axes.set(title=heading, xticks=[], ylim=(len(rules) - 0.5, -0.5))
        axes.margins(x=0.22)
        axes.grid(False)
        axes.spines["bottom"].set_visible(False)
    caption = (
        "By workflow rule. Jobs run side by side, so their times add up to more than the wait."
    )
    yield Drawing("usage", title, caption, figure, "cost")
