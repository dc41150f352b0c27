"""Give each study's features a fixed name."""

from frozencal.files import link_into


def run(output: str, *, files: dict[str, str]) -> None:
    link_into(output, files)
