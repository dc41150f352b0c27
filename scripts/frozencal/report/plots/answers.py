"""The recommended model's error against the share of images that it answers."""

from matplotlib.figure import Figure

from frozencal.report.contents import RecommendedModel
from frozencal.report.plots import style
from frozencal.report.plots.style import Drawing
from frozencal.sentences import target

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
        highest = max(highest, 1 - outcome.accuracy, outcome.error or 0)
    if choice.threshold is not None:
        dot = {"color": style.BLACK, "marker": "o", "ls": ""}
        entries.append(style.key(f"threshold, {choice.threshold:.3f}", dot))
    # The first few answers swing widely, and must not set the scale.
    axes.set(xlim=(0, 100), ylim=(0, min(100, 130 * highest) or 1))
    axes.set(xlabel="Images answered (%)", ylabel="Wrong among the answered (%)")
    style.add_legend(figure, entries)

    caption = "A stricter threshold answers fewer images, and gets fewer wrong."
    caption += " No threshold is set." if choice.threshold is None else " A dot is the threshold."
    if len(shifted) > MOST_SHIFTED_SETS:
        caption += f" Of the shifted sets, the {MOST_SHIFTED_SETS} least accurate are drawn."
    return Drawing("answers", "Error against share answered", caption, figure, "model")
