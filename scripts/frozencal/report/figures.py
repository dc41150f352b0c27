"""Draw every figure that has data, as PNG and PDF, and list them in an index for the page."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from frozencal.report.plots import calibration, cost, curves, dots, maps
from frozencal.report.plots.style import STYLE, Drawing
from frozencal.report.studies import Study, load_studies
from frozencal.storage.files import PathLike, Record, atomic, write_json

STUDY_PLOTS = (
    calibration.reliability,
    calibration.accuracy_against_ece,
    curves.shots,
    curves.lambdas,
    curves.shift,
    maps.hyperparameter_maps,
    curves.equal_budget,
)


def draw_figures(tables_folder: PathLike, figures_folder: PathLike, experiment: Record) -> None:
    """Write NAME.png and NAME.pdf for each figure, and index.json with titles and captions."""
    folder, index = Path(figures_folder), []
    with matplotlib.style.context(["default", STYLE]):  # whatever the user's matplotlibrc says
        for study, drawing in _drawings(load_studies(tables_folder, experiment), experiment):
            name = f"{drawing.name}_{_slug(study)}" if study else drawing.name
            _save(drawing.figure, folder, name)
            index.append(
                {"name": name, "study": study, "title": drawing.title, "caption": drawing.caption}
            )
    write_json(folder / "index.json", "figures", {"figures": index})


def _drawings(studies: list[Study], experiment: Record) -> Iterator[tuple[str, Drawing]]:
    """Each drawing with its study's id, which is "" for those of the whole experiment."""
    for overview in (dots.family_comparison, dots.prompt_comparison):
        yield from (("", drawing) for drawing in overview(studies))
    for study in studies:
        for plot in STUDY_PLOTS:
            yield from ((study.record["id"], drawing) for drawing in plot(study))
    yield from (("", drawing) for drawing in cost.time_and_memory(experiment))


def _slug(study: str) -> str:
    """A file name's worth of the id. The digest keeps apart ids that read the same."""
    words = re.sub(r"[^a-z0-9_]+", "-", study.lower()).strip("-")[:80]
    return f"{words}_{hashlib.sha256(study.encode()).hexdigest()[:6]}"


def _save(figure: Figure, folder: Path, name: str) -> None:
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    with atomic(folder / f"{name}.png") as partial:
        # A palette takes a third of the space, and the page embeds every PNG.
        image.quantize().save(partial, "PNG")
    figure.set_layout_engine(None)  # the PDF keeps the layout just computed
    with atomic(folder / f"{name}.pdf") as partial:
        figure.savefig(partial, format="pdf", metadata={"CreationDate": None})
