"""The methods that a configuration can name: the built-in ones, and those in users' files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from frozencal.errors import InputError
from frozencal.methods.declarations import BUILT_IN, Declaration, built_in, declared_in

Declarations = dict[str, Declaration]


@dataclass(frozen=True)
class KnownMethods:
    by_kind: dict[str, Declarations]

    @property
    def probing(self) -> Declarations:
        return self.by_kind["objective"] | self.by_kind["head"]

    @property
    def prompting(self) -> Declarations:
        """CalShift's penalties are objectives too, but as prompts they go by the paper's names."""
        own = self.by_kind["prompt_method"]
        penalties = {parameter for each in own.values() for parameter in each.parameters}
        objectives = {
            name: each
            for name, each in self.by_kind["objective"].items()
            if each.user_file or not penalties.intersection(each.parameters)
        }
        return objectives | own | self.by_kind["few_shot_head"]

    @property
    def calibrators(self) -> Declarations:
        return self.by_kind["calibrator"]

    @property
    def metrics(self) -> Declarations:
        return self.by_kind["metric"]

    def split_calibrator(self, name: str) -> tuple[str, str]:
        """`ce_ts` is `ce` with the calibrator `ts`. Without one, the second part is ""."""
        for calibrator in self.calibrators:
            if name.endswith(f"_{calibrator}"):
                return name.removesuffix(f"_{calibrator}"), calibrator
        return name, ""


def find_methods(user_files: Sequence[str]) -> KnownMethods:
    known = KnownMethods({kind: dict(built_in(kind)) for kind in BUILT_IN})
    for file in map(Path, user_files):
        declared = declared_in(file) if file.is_file() else []
        if not declared:
            raise InputError(
                f"{file} defines no objective, head, calibrator or metric. "
                "Put its decorator, such as @objective, above each."
            )
        for each in declared:
            if _is_taken(each, known):
                raise InputError(
                    f'{file}, line {each.definition.lineno}: the name "{each.name}" is taken. '
                    "Rename it."
                )
            # A name that a later release gives to a built-in method stays the user's.
            for declarations in known.by_kind.values():
                if each.kind != "metric" and declarations is not known.metrics:
                    declarations.pop(each.name, None)
            known.by_kind[each.kind][each.name] = each
    return known


def _is_taken(declaration: Declaration, known: KnownMethods) -> bool:
    name = declaration.name
    is_trained = declaration.kind not in {"calibrator", "metric"}
    if is_trained and (name in known.by_kind["prompt_method"] or known.split_calibrator(name)[1]):
        return True
    return name in known.by_kind[declaration.kind]
