"""Every figure that has data, as PNG and PDF, and the plots of a whole experiment."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from frozencal.analysis.studies import JobUsage
from frozencal.report import plots, study_plots, style
from frozencal.report.contents import Contents, RecommendedModel, duration, usage_by_rule
from frozencal.report.style import STYLE, Drawing, FigureEntry, FigureFiles
from frozencal.sentences import target

# The recommended model's error against the share of images that it answers.

WIDTH, HEIGHT = 4.6, 3.1  # inches; narrow, so that a phone shows it without enlarging
MOST_SHIFTED_SETS = 2


def error_against_share(model: RecommendedModel) -> Drawing:
    choice, curves = model.choice, model.study["coverage"]
    sets = choice.assessments
    shifted = sorted((name for name in sets if name != "test"), key=lambda n: sets[n].accuracy)
    figure = Figure(figsize=(WIDTH, HEIGHT), layout="constrained")
    axes = figure.subplots()
    axes.set_title(style.shorten(model.subject, 50), loc="left", weight="bold")
    goal: style.Mark = {"color": style.BLACK, "ls": "--", "lw": 1}
    axes.axhline(100 * choice.target_error, **goal)
    entries = [style.key(f"target, {target(choice.target_error)}", goal)]
    highest = choice.target_error
    for name, colour in zip(
        ["test", *shifted[:MOST_SHIFTED_SETS]], style.COLOURS[1:], strict=False
    ):
        curve, outcome = curves[curves["eval_set"] == name], sets[name]
        axes.plot(100 * curve["share_answered"], 100 * curve["error"], color=colour)
        entries.append(style.key(style.shorten(name, 22), {"color": colour}))
        if outcome.error is not None:
            point = 100 * outcome.share_answered, 100 * outcome.error
            axes.plot(*point, "o", ms=7, color=colour, mec="white", clip_on=False, zorder=3)
        highest = max(highest, outcome.error or 0, *curve["error"].tail(1))
    if choice.threshold is not None:
        dot = {"color": style.BLACK, "marker": "o", "ls": ""}
        entries.append(style.key(f"threshold, {choice.threshold:.3f}", dot))
    # The first few answers swing widely, and must not set the scale.
    axes.set(xlim=(0, 100), ylim=(0, min(100, 130 * highest) or 1))
    axes.set(xlabel=f"{model.noun.capitalize()}s answered (%)")
    axes.set(ylabel="Wrong among the answered (%)")
    style.add_legend(figure, entries)

    caption = f"A stricter threshold answers fewer {model.noun}s, and gets fewer wrong."
    caption += " No threshold is set." if choice.threshold is None else " A dot is the threshold."
    if len(shifted) > MOST_SHIFTED_SETS:
        caption += f" Of the shifted sets, the {MOST_SHIFTED_SETS} least accurate are drawn."
    return Drawing("answers", "Error against share answered", caption, figure, "model")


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


# Draw every figure that has data, as PNG and PDF.

STUDY_PLOTS = (
    study_plots.reliability,
    study_plots.accuracy_and_ece,
    plots.shots,
    plots.lambdas,
    plots.shift,
    study_plots.hyperparameter_maps,
    plots.equal_budget,
)


def draw_figures(contents: Contents) -> list[FigureFiles]:
    with matplotlib.style.context(["default", STYLE]):  # whatever the user's matplotlibrc says
        return [render(study, drawing) for study, drawing in _drawings(contents)]


def render(study: str, drawing: Drawing) -> FigureFiles:
    entry = FigureEntry(
        name=f"{drawing.name}_{_slug(study)}" if study else drawing.name,
        study=study,
        title=drawing.title,
        caption=drawing.caption,
        section=drawing.section,
        inches=drawing.figure.get_figwidth(),
    )
    png = _png(drawing.figure)
    drawing.figure.set_layout_engine(None)  # the PDF keeps the layout just computed
    pdf = io.BytesIO()
    drawing.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return FigureFiles(entry, png, pdf.getvalue())


def _drawings(contents: Contents) -> Iterator[tuple[str, Drawing]]:
    """Each drawing with its study's id, which is "" for those of the whole experiment."""
    for model in contents.models:
        yield model.choice.study, error_against_share(model)
    if contents.experiment.paper or sum(study.probing for study in contents.studies) > 1:
        yield from (("", drawing) for drawing in plots.family_comparison(contents.studies))
    yield from (("", drawing) for drawing in plots.prompt_comparison(contents.studies))
    for study in contents.studies:
        for plot in STUDY_PLOTS:
            yield from ((study.entry.id, drawing) for drawing in plot(study))
    yield from (("", drawing) for drawing in time_and_memory(contents.experiment.usage))


def _slug(study: str) -> str:
    """The id in characters that are safe in a file name. The digest keeps similar ids apart."""
    words = re.sub(r"[^a-z0-9_]+", "-", study.lower()).strip("-")[:80]
    return f"{words}_{hashlib.sha256(study.encode()).hexdigest()[:6]}"


def _png(figure: Figure) -> bytes:
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    png = io.BytesIO()
    # A palette takes a third of the space, and the page embeds every PNG.
    Image.frombytes("RGBA", size, pixels).convert("RGB").quantize().save(png, "PNG")
    return png.getvalue()
