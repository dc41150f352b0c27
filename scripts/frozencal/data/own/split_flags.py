"""Columns that give the split by yes or no, such as `is_test`."""

from collections.abc import Iterable, Mapping, Sequence

from frozencal.data.names import bare, folded, plain_number, split_named
from frozencal.data.own.sheets import Row, field_at
from frozencal.data.problems import Problems
from frozencal.findings import Finding

_ANSWERS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}


def split_flagged_by(name: str) -> str:
    """The split that a header such as `is_test`, `valid` or `is_training_image` marks, or ""."""
    return split_named(bare(name).removeprefix("is").removesuffix("image"))


def holds_answers(body: Sequence[Row], index: int) -> bool:
    return any(answer(fields, index) is not None for _, fields in body)


def find_flags(
    header: Sequence[str], body: Sequence[Row], free: Iterable[int], problems: Problems
) -> dict[int, str]:
    """The `free` columns that surely mark a split. A bare `test` may as well be a finding."""
    flags = {}
    for index in free:
        name, split = header[index], split_flagged_by(header[index])
        if not split or not holds_answers(body, index):
            continue
        marked = sum(answer(fields, index) is True for _, fields in body)
        if not bare(name).startswith("is"):
            problems.warn(Finding("split_column_unused", column=name), name)
        elif split == "val" and marked > len(body) / 2:  # `is_valid` may mean "the image is fine"
            case = f'"{name}" marks {marked} of {len(body)} rows'
            fix = f"If it gives the split, set `columns: {{split: {name}}}`; else rename it."
            problems.error("Most rows would be validation", case, fix)
        else:
            problems.warn(Finding("split_column_guessed"), name)
            flags[index] = split
    return flags


def rewrite_as_splits(body: Sequence[Row], flags: Mapping[int, str]) -> int:
    """Write each row's split into the first of the `flags` columns, and return its index."""
    unmarked = next((s for s in ("train", "test", "val") if s not in flags.values()), "")
    # A blank means no, unless no is spelt out elsewhere in its column.
    spelt_out = {i for i in flags if any(answer(fields, i) is False for _, fields in body)}
    first = min(flags)
    for _, fields in body:
        fields += [""] * (max(flags) + 1 - len(fields))
        unclear = [i for i in flags if answer(fields, i) is None and (fields[i] or i in spelt_out)]
        marked = " and ".join(split for i, split in flags.items() if answer(fields, i))
        fields[first] = marked or (fields[unclear[0]] if unclear else unmarked)
    return first


def answer(fields: Sequence[str], index: int) -> bool | None:
    """Yes or no, however it is spelt; None for anything else."""
    return _ANSWERS.get(plain_number(folded(field_at(fields, index)).replace(",", ".")))
