"""The jobs of a backbone that has lost its race.

They were planned before the race was run, so each must write its output. It writes a small mark
that says why. A job with a mark among its inputs passes it on, and what is published leaves it out.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from frozencal.files import PathLike, read_json, write_json
from frozencal.findings import Finding, pack_findings, unpack_findings

if TYPE_CHECKING:
    from frozencal.analysis.studies import StudyEntry

_IN_A_FOLDER = "lost.json"
_START_OF_A_MARK = b'{\n "kind": "lost"'


def write_losers(race: PathLike, losers: Mapping[str, Finding]) -> None:
    write_json(race, "race", {"losers": pack_findings(losers.values())})


def read_losers(race: PathLike) -> dict[str, Finding]:
    found = unpack_findings(read_json(race, "race")["losers"])
    return {each.fields["backbone"]: each for each in found}


def mark_as_lost(output: PathLike, why: Finding, is_folder: bool = False) -> None:
    mark = Path(output, _IN_A_FOLDER) if is_folder else output
    write_json(mark, "lost", {"why": pack_findings([why])})
    print(f"skipped: {why.fields['backbone']} lost the race")


def why_lost(*outputs: PathLike) -> Finding | None:
    """What the first mark among these files and folders says, if there is one."""
    for output in map(Path, outputs):
        if (mark := output / _IN_A_FOLDER if output.is_dir() else output).is_file():
            with mark.open("rb") as file:
                if file.read(len(_START_OF_A_MARK)) == _START_OF_A_MARK:
                    return unpack_findings(read_json(mark, "lost")["why"])[0]
    return None


def not_lost(files: Mapping[str, str]) -> dict[str, str]:
    return {name: file for name, file in files.items() if not why_lost(file)}


def studies_left(studies: Iterable["StudyEntry"]) -> list["StudyEntry"]:
    """Those that were trained. A runner-up keeps its scores, and has no model."""
    left = (replace(study, files=not_lost(study.files)) for study in studies)
    return [study for study in left if study.files]


def race_findings(studies: Sequence["StudyEntry"], dataset: str) -> list[Finding]:
    found = (why_lost(*study.files.values()) for study in studies if study.dataset == dataset)
    return list(dict.fromkeys(filter(None, found)))
