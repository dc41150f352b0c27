"""Give each study's logits a fixed name."""

from frozencal.files import link_into


def run(output: str, *, files: dict[str, str]) -> None:
    link_into(output, files)
