"""A study's scores and per-example outcomes: enough to rebuild every table without logits."""

import numpy as np

from frozencal.records.results import Evaluation, Outcomes, Results
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike

_STORED_TYPES = {"predicted": np.int32, "confidence": np.float32, "loss": np.float32}


def write_results(path: PathLike, results: Results) -> None:
    arrays = {}
    entries = []
    for index, evaluation in enumerate(results.evaluations):
        entry = dict(vars(evaluation))
        outcomes = entry.pop("outcomes")
        entries.append(entry)
        arrays[f"labels/{evaluation.block}"] = outcomes.labels
        arrays[f"groups/{evaluation.block}"] = outcomes.groups
        for name, dtype in _STORED_TYPES.items():
            if (values := getattr(outcomes, name)) is not None:
                arrays[f"{name}/{index}"] = np.asarray(values, dtype)
    write_arrays(path, "results", arrays, vars(results) | {"evaluations": entries})


def read_results(path: PathLike) -> Results:
    arrays, metadata = read_arrays(path, "results")
    evaluations = [
        Evaluation(
            outcomes=Outcomes(
                arrays[f"labels/{entry['block']}"],
                arrays[f"groups/{entry['block']}"],
                arrays[f"predicted/{index}"],
                arrays[f"confidence/{index}"],
                arrays.get(f"loss/{index}"),
            ),
            **entry,
        )
        for index, entry in enumerate(metadata.pop("evaluations"))
    ]
    return Results(evaluations=evaluations, **metadata)
