"""Gather all studies into the experiment's tables and recommendations."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy

from frozencal.analysis import abstention, study_rows
from frozencal.analysis.budget import budget_rows
from frozencal.analysis.columns import COLUMNS
from frozencal.analysis.metrics import SCORES, VALIDATION_SCORES
from frozencal.analysis.recommendation import Contender, contenders, pool, recommend
from frozencal.analysis.seed_tests import holm
from frozencal.records.results import Results
from frozencal.storage.files import PathLike, Record, read_json, write_json
from frozencal.storage.results import read_results
from frozencal.storage.spreadsheets import write_csv
from frozencal.storage.tables import read_table

_STUDY_COLUMNS = ("dataset", "backbone", "family", "track", "protocol", "held_out", "miniature")


class _Tables:
    def __init__(self) -> None:
        self.rows: dict[str, list[Record]] = {table: [] for table in COLUMNS}

    def add(self, table: str, study: Record, rows: Iterable[Record], **shared: str) -> None:
        prefix = {"study": study["id"], **{name: study[name] for name in _STUDY_COLUMNS}, **shared}
        self.rows[table] += (prefix | row for row in rows)

    def warn(self, study: Record, *messages: str) -> None:
        self.add("warnings", study, ({"message": message} for message in dict.fromkeys(messages)))

    def write(self, folder: Path) -> None:
        for table, rows in self.rows.items():
            frame = pd.DataFrame(rows, columns=COLUMNS[table])
            if "shots" in frame:
                frame["shots"] = frame["shots"].astype("Int64")
            if table == "significance" and rows:
                _adjust_p_values(frame)
            write_csv(folder / f"{table}.csv", frame)


def write_tables(studies: Sequence[Record], folder: PathLike, *, settings: Record) -> None:
    tables = _Tables()
    rivals: dict[tuple[str, str], list[tuple[Record, Results]]] = {}
    for study in studies:
        results = read_results(study["files"]["results"])
        _add_study(tables, study, results, settings)
        if study["protocol"] in ("", "few_shot") and study["trained_on"] == "all":
            rivals.setdefault((study["dataset"], study["track"]), []).append((study, results))

    recommendations = []
    for (dataset, _), scored in rivals.items():
        if field := [each for study, results in scored for each in contenders(study, results)]:
            recommendations.append(_add_choice(tables, *recommend(field, settings), settings))
        else:
            message = f"No model is recommended for {dataset}: none beats chance on validation."
            tables.warn(scored[0][0], message)
    tables.write(Path(folder))
    content = {"recommendations": recommendations}
    write_json(Path(folder) / "recommendations.json", "recommendations", content)


def _add_study(tables: _Tables, study: Record, results: Results, settings: Record) -> None:
    files = study["files"]
    tables.add(study["track"], study, study_rows.run_rows(results))
    tables.add("summary", study, study_rows.summary_rows(results))
    tables.add("reliability", study, study_rows.reliability_rows(results, settings["bins"]))
    tables.add("recall", study, study_rows.recall_rows(results))
    tables.add(
        "significance", study, read_table(files["significance"], "significance")[0].to_pylist()
    )
    warnings = list(results.warnings)
    if study["track"] == "probing":
        selection = read_json(files["selection"], "selection")
        tables.add("best", study, study_rows.best_rows(results))
        tables.add("sweep", study, selection["sweep"])
        tables.add("budget", study, budget_rows(selection["sweep"]))
        warnings += selection["warnings"]
    if not results.candidates:
        warnings.append("No run is left to score.")
    tables.warn(study, *warnings)


def _adjust_p_values(frame: pd.DataFrame) -> None:
    """A family is one study's methods against its baseline, or one paper comparison everywhere."""
    study = frame["study"].where(frame["comparison"] == "vs_baseline", "")
    families = frame.groupby([study, "comparison", "chosen_on", "metric", "eval_set", "classes"])
    frame["holm_tests"] = families["a"].transform("size")
    for name in ("p_t", "p_bootstrap"):
        frame[f"{name}_holm"] = families[name].transform(lambda p: holm(p.to_numpy(float)))


def _add_choice(tables: _Tables, chosen: Contender, reason: str, settings: Record) -> Record:
    """Set the recommended model's threshold on validation. Only then look at its test outcomes."""
    study, label = chosen.study, chosen.candidate["candidate"]
    export, target = chosen.results.exports[label], settings["target_error"]
    sharing_calibrator = [
        each.outcomes for each in chosen.validation if study["folds"] or each.run == export["run"]
    ]
    validation = pool(sharing_calibrator)
    threshold = abstention.abstention_threshold(validation, target)
    if threshold is None:
        tables.warn(
            study,
            f"No confidence threshold brings the validation error of {label} down to "
            f"{100 * target:g}%, so it always abstains. Raise analysis.target_error.",
        )

    if chosen.candidate["val_nll"] >= entropy(np.bincount(validation.labels)):
        tables.warn(
            study,
            f"The recommended {label} has a validation NLL no better than the class frequencies "
            "alone, so do not rely on its probabilities. Add data, or try another backbone.",
        )

    test = next(each for each in chosen.results.on("test")[label] if each.run == export["run"])
    in_use = test.outcomes, threshold, chosen.results.classes[test.block]
    tables.add("confusion", study, abstention.confusion_rows(*in_use), candidate=label)
    tables.add("abstention", study, abstention.abstention_rows(*in_use), candidate=label)
    return {
        **{name: study[name] for name in ("dataset", "track", "backbone")},
        "study": study["id"],
        "candidate": label,
        "method": chosen.candidate["method"],
        "reason": reason,
        **export,
        "threshold": threshold,
        "target_error": target,
        "validation": {name: chosen.candidate[f"val_{name}"] for name in VALIDATION_SCORES}
        | abstention.after_abstention(validation, threshold),
        "test": {name: test.scores[name] for name in SCORES}
        | abstention.after_abstention(test.outcomes, threshold),
    }
