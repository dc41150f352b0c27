"""What the rest of the code may know about a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Role = Literal[
    "baseline",  # what the others of its kind are compared with
    "untrained",  # needs no training images
    "paper_proposal",  # what a paper puts forward
    "paper_rival",  # what the probing paper tests its proposals against
    "paper",  # the rest of the probing paper's nine
    "converged",  # solved to its optimum, with no epochs to tune
    "few_shot",  # uses the class names, with no pass through the text tower to train
    "given",  # a user's own predictions
    "other",
]


@dataclass(frozen=True)
class Method:
    name: str
    title: str
    summary: str = ""  # one sentence for the report
    role: Role = "other"
    mixes: bool = False  # it is a mix of other heads
    caveat: str = ""  # goes beside any verdict that rests on this method


def calibrators_for(
    method: Method, listed: Sequence[Method], baseline_on_all: bool
) -> list[Method]:
    """Which of the `listed` calibrators go on top of a method's heads."""
    if method.role in {"baseline", "converged", "given"}:
        return list(listed)
    return [each for each in listed if each.role == "baseline" and baseline_on_all]
