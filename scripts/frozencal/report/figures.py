"""Draw every figure that has data, as PNG and PDF."""

import hashlib
import io
import re
from collections.abc import Iterator

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from frozencal.records.figures import FigureEntry, FigureFiles
from frozencal.report.contents import Contents
from frozencal.report.plots import answers, calibration, cost, curves, dots, maps
from frozencal.report.plots.style import STYLE, Drawing

STUDY_PLOTS = (
    calibration.reliability,
    calibration.accuracy_against_ece,
    curves.shots,
    curves.lambdas,
    curves.shift,
    maps.hyperparameter_maps,
    curves.equal_budget,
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
        yield model.choice.study, answers.error_against_share(model)
    if contents.experiment.paper or sum(study.probing for study in contents.studies) > 1:
        yield from (("", drawing) for drawing in dots.family_comparison(contents.studies))
    yield from (("", drawing) for drawing in dots.prompt_comparison(contents.studies))
    for study in contents.studies:
        for plot in STUDY_PLOTS:
            yield from ((study.entry.id, drawing) for drawing in plot(study))
    yield from (("", drawing) for drawing in cost.time_and_memory(contents.experiment.usage))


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
