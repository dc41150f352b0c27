"""The methods that a configuration can name, and the parameters that each takes."""

from dataclasses import dataclass
from pathlib import Path

from frozencal.storage.errors import InputError
from frozencal.storage.keys import BUILT_IN_OBJECTIVES, objective_key, objectives_in

# Prompt methods of the CalShift paper, with the lambdas that each uses.
PROMPT_METHODS = {
    "zero_shot": (),
    "coop": (),
    "coop_fim": ("lambda1",),
    "coop_cmp": ("lambda2",),
    "calshift": ("lambda1", "lambda2"),
}
CALIBRATOR_SUFFIXES = ("_ts", "_vector", "_dirichlet")


@dataclass(frozen=True)
class Objective:
    name: str
    parameters: tuple[str, ...]
    options: tuple[str, ...]  # the keys of the recipe that it reads
    file: Path

    @property
    def key(self) -> str:
        return objective_key(self.file, self.name)

    @property
    def user_file(self) -> str | None:
        return None if self.file == BUILT_IN_OBJECTIVES else str(self.file)


def find_objectives(user_files: list[str]) -> dict[str, Objective]:
    found: dict[str, Objective] = {}
    for file in [BUILT_IN_OBJECTIVES, *map(Path, user_files)]:
        functions = objectives_in(file) if file.is_file() else {}
        if not functions:
            raise InputError(f"{file} defines no objective. Put @objective above each loss.")
        for name, function in functions.items():
            reserved = name in PROMPT_METHODS or name.endswith(CALIBRATOR_SUFFIXES)
            if name in found or (reserved and file != BUILT_IN_OBJECTIVES):
                raise InputError(
                    f'{file}, line {function.lineno}: the name "{name}" is taken. '
                    "Rename the function."
                )
            parameters = tuple(arg.arg.removesuffix("_") for arg in function.args.args[1:])
            options = tuple(arg.arg for arg in function.args.kwonlyargs)
            found[name] = Objective(name, parameters, options, file)
    return found
