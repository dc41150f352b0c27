"""Each prompting protocol with everything that it runs spelt out."""

from dataclasses import dataclass

from frozencal.config.sections.prompting import Prompting
from frozencal.storage.files import Record

_SWEPT = [0.2, 0.4, 0.6, 0.8, 1.0]  # 0 is coop
_IMPLIED: dict[str, Record] = {
    "base_to_new": {"classes": "base"},
    "lambda_sweep": {
        "methods": ["coop", "coop_cmp", "coop_fim"],
        "lambda1": _SWEPT,
        "lambda2": _SWEPT,
    },
}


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
        resolved.append(ResolvedProtocol(name, **inherited | _IMPLIED.get(name, {}) | own))
    return resolved
