"""Each prompting protocol with everything that it runs spelt out."""

from dataclasses import dataclass

from frozencal.config.sections.prompting import Prompting
from frozencal.methods.declarations import Declaration, built_in
from frozencal.storage.files import Record

_SWEPT = [0.2, 0.4, 0.6, 0.8, 1.0]  # 0 is the baseline


@dataclass(frozen=True)
class ResolvedProtocol:
    name: str
    settings: list[str]
    methods: list[str]
    shots: list[int]
    classes: str
    lambda1: list[float]
    lambda2: list[float]


def resolve_protocols(prompting: Prompting) -> list[ResolvedProtocol]:
    """Lay what a protocol implies, then what it sets, over the `prompting` section."""
    resolved = []
    for name, protocol in sorted(prompting.protocols.items()):
        inherited = prompting.model_dump(include=set(type(protocol).model_fields))
        own = protocol.model_dump(exclude_none=True)
        resolved.append(ResolvedProtocol(name, **inherited | _implied(name) | own))
    return resolved


def needs_no_shots(method: Declaration) -> bool:
    return method.kind == "prompt_method" and method.method.role == "untrained"


def _implied(protocol: str) -> Record:
    if protocol == "lambda_sweep":  # the baseline, and each penalty alone
        methods = [
            name
            for name, each in sorted(built_in("prompt_method").items())
            if len(each.parameters) <= 1 and not needs_no_shots(each)
        ]
        return {"methods": methods, "lambda1": _SWEPT, "lambda2": _SWEPT}
    return {"classes": "base"} if protocol == "base_to_new" else {}
