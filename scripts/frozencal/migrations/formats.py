"""Bring what an earlier release stored to today's format, as it is read.

A step takes the content of a file of one version, and returns that of the next. To change a format,
raise `FORMAT_VERSION` and add the steps from the version before it to `_STEPS`.
"""

from collections.abc import Callable
from typing import Any

from frozencal.findings import as_finding, pack_findings

FORMAT_VERSION = 2

Content = dict[str, Any]  # a JSON file, or the metadata of a file of arrays or of a table


def migrate(kind: str, version: int, content: Content) -> Content:
    for each in range(version, FORMAT_VERSION):
        if step := _STEPS.get(each, {}).get(kind):
            content = step(content)
    return content


# From version 1, of 0.1.0 and 51b046b, which held warnings as sentences. There are steps only for
# what users keep and for costly work: the rest of the cache has new keys, and is made again.
# Files of arrays from 0.1.0 have no checksum, so only gross damage to them is noticed.


def _as_findings(content: Content, *names: str) -> Content:
    present = [name for name in names if name in content]
    return content | {name: pack_findings(map(as_finding, content[name])) for name in present}


def _warnings_from_1(content: Content) -> Content:
    return _as_findings(content, "warnings")


def _experiment_from_1(content: Content) -> Content:
    datasets = content.get("datasets", {})
    return content | {"datasets": {name: _warnings_from_1(datasets[name]) for name in datasets}}


def _finalist_from_1(content: Content) -> Content:
    if (finalist := content["finalist"]) is None:
        return content
    return content | {"finalist": _as_findings(finalist, "study_warnings", "model_warnings")}


def _model_from_1(content: Content) -> Content:
    """0.1.0 had only an untested threshold. Recalibrating such a model gives it the other rules."""
    # Both releases showed deep white-is-zero TIFFs as negatives, and their models learnt those.
    content = content | {"rendering": content.get("rendering", {}) | {"negatives": True}}
    if content.get("rules"):
        return content
    promise = {name: content.get(name) for name in ("threshold", "target_error")}
    promise["caveats"] = ["the threshold was not tested for any assurance"]
    policy = {"target_error": promise["target_error"]}
    return content | {"rules": {"policy": policy, "promise": promise}}


def _plan_from_1(content: Content) -> Content:
    """Its jobs have keys that nothing asks for. Their costly work is kept by `cache.py`."""
    return content | {"jobs": []}


def _predictions_from_1(content: Content) -> Content:
    """0.1.0 did not measure how far prompts drift."""
    blocks = [{"drift": []} | block for block in content["blocks"]]
    return _warnings_from_1(content) | {"blocks": blocks}


def _training_state_from_1(content: Content) -> Content:
    """0.1.0 kept no checksum of the pixels that it trained on."""
    return {"pixels": None} | content


# By the version that a step starts from, and the kind of file.
_STEPS: dict[int, dict[str, Callable[[Content], Content]]] = {
    1: {
        "experiment": _experiment_from_1,
        "features": _warnings_from_1,
        "finalist": _finalist_from_1,
        "heads": _warnings_from_1,
        "model": _model_from_1,
        "plan": _plan_from_1,
        "predictions": _predictions_from_1,
        "results": _warnings_from_1,
        "selection": _warnings_from_1,
        "training state": _training_state_from_1,
    },
}
