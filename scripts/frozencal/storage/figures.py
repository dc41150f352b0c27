"""The folder figures/: NAME.png and NAME.pdf for each figure, and index.json with the captions."""

from collections.abc import Iterable
from pathlib import Path

from frozencal.records.figures import FigureEntry, FigureFiles
from frozencal.storage.files import PathLike, atomic, read_json, write_json
from frozencal.storage.records import from_plain, to_plain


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
