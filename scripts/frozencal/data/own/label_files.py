"""The arrays of a feature file, together with those of its separate file of labels."""

from dataclasses import replace

from frozencal.data.feature_source import FeatureSource
from frozencal.data.own import roles
from frozencal.data.own.array_files import list_arrays
from frozencal.data.own.stored_arrays import StoredArray, held
from frozencal.data.problems import Problems
from frozencal.errors import InputError, some


def arrays_of(source: FeatureSource, problems: Problems) -> list[StoredArray]:
    """Labels follow the order of the rows, or are matched by id if both files have ids."""
    arrays = _all_named(list_arrays(source.path, source, problems), "x")
    if not source.labels:
        return arrays
    labels = _all_named(list_arrays(source.labels, source, problems), "y")
    ours, theirs = (roles.best_named(side, roles.PER_ROW["id"]) for side in (arrays, labels))
    if len(ours) == len(theirs) == 1:
        ids = theirs[0][1]
        order = _order(_texts(ours[0][1]), _texts(ids), source)
        labels = [
            held(array.name, array.read()[order]) if array.shape[:1] == ids.shape[:1] else array
            for array in labels
            if array is not ids
        ]
    replaced = {array.name for array in labels}
    return [array for array in arrays if array.name not in replaced] + labels


def _texts(ids: StoredArray) -> list[str]:
    texts: list[str] = ids.read().reshape(-1).astype(str).tolist()
    return texts


def _order(wanted: list[str], ids: list[str], source: FeatureSource) -> list[int]:
    if wanted == ids:
        return list(range(len(ids)))
    position = {name: row for row, name in enumerate(ids)}
    absent = sorted(set(wanted) - position.keys())
    if absent or len(position) < len(ids):
        cause = f"lacks the ids {some(absent)}" if absent else "repeats an id"
        raise InputError(f"{source.labels} {cause}. It needs each id of {source.path} once.")
    return [position[name] for name in wanted]


def _all_named(arrays: list[StoredArray], name: str) -> list[StoredArray]:
    """A file's only array is what the file was given as, whatever it is called."""
    known = " ".join([*roles.VALUES, roles.LOGITS, roles.PROBABILITIES, *roles.PER_ROW["y"]])
    if len(arrays) == 1 and roles.split_of(arrays[0].name, known) is None:
        return [replace(arrays[0], name=name)]
    return [array if array.name else replace(array, name=name) for array in arrays]
