"""The papers' tables from an experiment's analysis, and the comparison with what was published."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from frozencal.papers.calshift import calshift_tables
from frozencal.papers.claims import claims_table
from frozencal.papers.probing import probing_tables
from frozencal.papers.reproduction import (
    inconsistencies_table,
    references_table,
    reproduction_table,
)
from frozencal.papers.results import PaperTable, Results, where
from frozencal.papers.sources import PROBING_COST
from frozencal.report.latex import write_latex
from frozencal.report.shown import NOT_RUN, ShownTable
from frozencal.storage.files import PathLike
from frozencal.storage.spreadsheets import write_csv


def write_paper_tables(tables_folder: PathLike, experiment: Mapping[str, Any]) -> None:
    """Write each table as CSV (fractions) and LaTeX (percent), even one that nothing filled."""
    folder = Path(tables_folder)
    for table in _build(folder, experiment):
        shown = table.shown
        if shown.frame.empty:
            shown = replace(shown, frame=pd.DataFrame({"Result": [NOT_RUN]}))
        write_csv(folder / f"{shown.name}.csv", table.values)
        write_latex(folder / f"{shown.name}.tex", shown)


def paper_tables(tables_folder: PathLike, experiment: Mapping[str, Any]) -> list[ShownTable]:
    """The tables that have rows, ready for the page."""
    tables = [table.shown for table in _build(tables_folder, experiment)]
    if "probing" in experiment["paper"]:
        tables.append(_cost(experiment["usage"]))
    return [table for table in tables if not table.frame.empty]


def _build(folder: PathLike, experiment: Mapping[str, Any]) -> list[PaperTable]:
    results, papers = Results.read(folder, experiment), experiment["paper"]
    tracks = {*results.studies.track, *results.not_run.track}
    tables = []
    if "probing" in tracks:
        tables += _with_changes(probing_tables(results), where(results.studies, track="probing"))
    if "prompting" in tracks:
        tables += _with_changes(calshift_tables(results), where(results.studies, track="prompting"))
    if papers:
        tables += [claims_table(results, papers), reproduction_table(results, papers)]
        if "calshift" in papers:
            tables.append(references_table(results))
        tables.append(inconsistencies_table(papers))
    return tables


def _with_changes(tables: list[PaperTable], studies: pd.DataFrame) -> list[PaperTable]:
    """A table that bears a paper's name must say which of its settings are not the paper's."""
    changed = ", ".join(studies.setting[studies.changes != ""].unique())
    if not changed:
        return tables
    note = f" Not a reproduction, as the data, backbone or recipe is not the paper's: {changed}."
    return [replace(t, shown=replace(t.shown, caption=t.shown.caption + note)) for t in tables]


def _cost(usage: list[dict[str, Any]]) -> ShownTable:
    """Shown on the page only: timings differ between runs, and the tables folder must not."""
    cells = pd.DataFrame([job for job in usage if job["rule"] == "probe_cell"])
    ours = NOT_RUN
    if not cells.empty:
        ours = (
            f"{cells.seconds.median():.1f} s and {cells.peak_mb.median():.0f} MB of process "
            f"memory, for a method's whole grid with start-up (median of {len(cells)} jobs on "
            f"{', '.join(sorted(set(cells.device.dropna())))})"
        )
    frame = pd.DataFrame({"Source": ["Published", "Ours"], "Cost of a seed": [PROBING_COST, ours]})
    caption = "Feature extraction is left out. Hardware and work differ, so there is no verdict."
    return ShownTable("cost", "Cost of a probe", caption, frame)
