"""A candidate is a trained configuration with a calibrator; its seeds are its runs."""

import json
from collections.abc import Iterable

from frozencal.records.results import Evaluation, Results
from frozencal.storage.files import Record

V_FAMILY = ("v1", "v2", "v3", "v4")
# The probing paper's summaries, and the methods that each takes the best of.
ROLES = {
    "ts": ("ce_ts",),
    "bcalerr": ("bcalerr",),
    "best_lp": ("focal", "label_smoothing", "mixup", "bcalerr", "mdfl", *V_FAMILY),
    "best_v": V_FAMILY,
}
MDFL_NOTE = "depends on our definition of mdfl"


def describe(run: Record, calibrator: str) -> Record:
    """The columns that identify the candidate to which a run belongs."""
    method = f"{run['method']}_{calibrator}" if calibrator else run["method"]
    params = dict(sorted(run["params"].items()))
    if run["variant"]:  # a probe has one configuration per method and variant
        words = [method, run["variant"]]
    else:
        words = [method, *(f"{name}={value:g}" for name, value in params.items())]
        words += [f"{run['shots']}-shot"] if run["shots"] else []
    return {
        "candidate": " ".join(words),
        "method": method,
        "objective": run["method"],
        "calibrator": calibrator,
        "variant": run.get("variant", ""),
        "shots": run.get("shots"),
        "lambda1": params.get("lambda1"),
        "lambda2": params.get("lambda2"),
        "params": json.dumps(params),
    }


def best_on_validation(candidates: Iterable[Record], select_on: str) -> Record:
    return min(candidates, key=lambda candidate: candidate[f"val_{select_on}"])


def mark_selected(candidates: Iterable[Record], select_on: str) -> None:
    """Flag each objective's best parameters on validation. Its calibrated forms follow it."""
    rivals: dict[tuple[str, str, int | None], list[Record]] = {}
    for each in candidates:
        rivals.setdefault((each["objective"], each["variant"], each["shots"]), []).append(each)
    for group in rivals.values():
        best = best_on_validation((each for each in group if not each["calibrator"]), select_on)
        for each in group:
            each["selected"] = each["params"] == best["params"]


def mean_score(evaluations: Iterable[Evaluation], name: str) -> float:
    values = [evaluation.scores[name] for evaluation in evaluations]
    return float(sum(values) / len(values))


def role_holders(results: Results, chosen_on: str) -> dict[str, Record]:
    """The candidate that fills each of the paper's roles, over methods and variants."""
    test = results.on("test")
    holders = {}
    for role, methods in ROLES.items():
        rivals = [
            each
            for label, each in results.candidates.items()
            if each["method"] in methods and label in test
        ]
        if rivals and chosen_on == "test":
            holders[role] = min(rivals, key=lambda each: mean_score(test[each["candidate"]], "ece"))
        elif rivals:
            holders[role] = best_on_validation(rivals, results.select_on)
    return holders
