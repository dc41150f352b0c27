"""The papers' tables from an experiment's analysis, and the comparison with what was published."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import pandas as pd

from frozencal.analysis.studies import JobUsage
from frozencal.papers.calshift import calshift_tables
from frozencal.papers.claims import claims_table
from frozencal.papers.measurements import PROBING_COST, Measurements, PaperTable, where
from frozencal.papers.probing import probing_tables
from frozencal.papers.reproduction import (
    inconsistencies_table,
    references_table,
    reproduction_table,
)
from frozencal.papers.shown import NOT_RUN, ShownTable


def paper_tables(measured: Measurements, papers: Sequence[str]) -> list[PaperTable]:
    """Each track's numbered tables, even empty ones, and the comparisons with `papers`."""
    tracks = {*measured.studies.track, *measured.not_run.track}
    tables = []
    if "probing" in tracks:
        tables += _with_changes(probing_tables(measured), where(measured.studies, track="probing"))
    if "prompting" in tracks:
        tables += _with_changes(
            calshift_tables(measured), where(measured.studies, track="prompting")
        )
    if papers:
        tables += [claims_table(measured, papers), reproduction_table(measured, papers)]
        if "calshift" in papers:
            tables.append(references_table(measured))
        tables.append(inconsistencies_table(papers))
    return tables


def _with_changes(tables: list[PaperTable], studies: pd.DataFrame) -> list[PaperTable]:
    """A table that bears a paper's name must say which of its settings are not the paper's."""
    changed = ", ".join(studies.setting[studies.changes != ""].unique())
    if not changed:
        return tables
    note = f" Not a reproduction, as the data, backbone or recipe is not the paper's: {changed}."
    return [replace(t, shown=replace(t.shown, caption=t.shown.caption + note)) for t in tables]


def cost_table(usage: Sequence[JobUsage]) -> ShownTable:
    """Shown on the page only: timings differ between runs, and the tables folder must not."""
    cells = [job for job in usage if job.rule == "probe_cell"]
    ours = NOT_RUN
    if cells:
        ours = (
            f"{median(job.seconds for job in cells):.1f} s and "
            f"{median(job.peak_mb for job in cells):.0f} MB of process memory, for a method's "
            f"whole grid with start-up (median of {len(cells)} cells on "
            f"{', '.join(sorted({job.device for job in cells}))})"
        )
    frame = pd.DataFrame({"Source": ["Published", "Ours"], "Cost of a seed": [PROBING_COST, ours]})
    caption = "Feature extraction is left out. Hardware and work differ, so there is no verdict."
    return ShownTable("cost", "Cost of a probe", caption, frame)
