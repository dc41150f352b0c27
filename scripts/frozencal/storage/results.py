"""The results file of a study."""

import numpy as np

from frozencal.findings import pack_findings, unpack_findings
from frozencal.records.heads import Run
from frozencal.records.results import Candidate, Evaluation, Export, Outcomes, Results
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain

_STORED_TYPES = {"predicted": np.int32, "confidence": np.float32, "loss": np.float32}


def write_results(path: PathLike, results: Results) -> None:
    arrays = {}
    entries = []
    for index, evaluation in enumerate(results.evaluations):
        entry = vars(evaluation) | {"run": to_plain(evaluation.run)}
        outcomes = entry.pop("outcomes")
        entries.append(entry)
        arrays[f"labels/{evaluation.block}"] = outcomes.labels
        arrays[f"groups/{evaluation.block}"] = outcomes.groups
        for name, dtype in _STORED_TYPES.items():
            if (values := getattr(outcomes, name)) is not None:
                arrays[f"{name}/{index}"] = np.asarray(values, dtype)
    metadata = vars(results) | {
        "candidates": {label: vars(each) for label, each in results.candidates.items()},
        "exports": {label: to_plain(each) for label, each in results.exports.items()},
        "evaluations": entries,
        "warnings": pack_findings(results.warnings),
    }
    write_arrays(path, "results", arrays, metadata)


def read_results(path: PathLike) -> Results:
    arrays, metadata = read_arrays(path, "results")
    evaluations = [
        Evaluation(
            run=from_plain(Run, entry.pop("run"), path),
            outcomes=Outcomes(
                arrays[f"labels/{entry['block']}"],
                arrays[f"groups/{entry['block']}"],
                arrays[f"predicted/{index}"],
                arrays[f"confidence/{index}"],
                arrays.get(f"loss/{index}"),
            ),
            **entry,
        )
        for index, entry in enumerate(metadata["evaluations"])
    ]
    return Results(
        from_plain(dict[str, Candidate], metadata["candidates"], path),
        evaluations,
        metadata["classes"],
        metadata["select_on"],
        unpack_findings(metadata["warnings"]),
        from_plain(dict[str, Export], metadata["exports"], path),
    )
