"""Second copies of finished cells.

When one job of a cluster's group fails, Snakemake deletes the outputs of all the others.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from frozencal.files import CACHE, atomic
from frozencal.plan.jobs import SPARES, spare_file


def keep(output: str) -> None:
    _copy(Path(output), spare_file(output))


def restore(output: str) -> bool:
    if not spare_file(output).exists():
        return False
    _copy(spare_file(output), Path(output))
    return True


def drop_unneeded(outputs: Iterable[str]) -> None:
    """Once a run has ended, an output that is still there needs no spare."""
    if Path(SPARES).exists():
        for output in outputs:
            if Path(output).is_relative_to(CACHE) and Path(output).exists():
                spare_file(output).unlink(missing_ok=True)


def _copy(source: Path, destination: Path) -> None:
    with atomic(destination) as partial:
        shutil.copyfile(source, partial)
