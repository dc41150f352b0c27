"""What the columns of a table and the arrays of a file mean, by their names and their values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from frozencal.data.names import bare, folded, plain_number, split_named
from frozencal.data.source import Problems
from frozencal.errors import InputError, did_you_mean
from frozencal.findings import Finding

Named = Mapping[str, str]  # the headers that the user chose, by role
Spellings = Mapping[str, Sequence[str]]  # for each role, names by falling preference

_TRUE_LABEL = "ytrue truelabel truelabels"  # beside these, `label` is a prediction
# Two names of one rank are ambiguous.
SPELLINGS: Spellings = {
    "path": (
        "path paths", "filepath imagepath imgpath",
        "filename filenames file files imagefile imagefilename imgfile imgfilename fname",
        "image img imagename imgname photo picture", "imageid imgid", "id ids", "name",
    ),
    "label": (
        _TRUE_LABEL, "label", "labelname", "classname categoryname",
        "class labels category target targets diagnosis dx groundtruth",
        "classid labelid labelids categoryid", "y",
    ),
    "split": ("split splits",),
    "group": (
        "group groups groupid patient patientid patientno patientnr patientnumber subject "
        "subjectid subjectno participant participantid", "lesionid",
    ),
    "domain": ("domain domains",),
}  # fmt: skip
FEATURE_SPELLINGS: Spellings = {
    **SPELLINGS,
    "path": ("id ids", *SPELLINGS["path"]),
    "label": (_TRUE_LABEL, "y labels label", *SPELLINGS["label"]),
    "group": ("group groups", *SPELLINGS["group"]),
}
FEATURES = ("x features", "feature feats feat embeddings embedding embeds emb vectors vector")
OUTPUTS = {
    "logits": "logits logit logprobs logprobabilities",
    "probabilities": "probabilities probability probs prob proba probas softmax yprob yproba",
    "": "predictions prediction preds pred outputs output scores score yscore ypred x p",
}
NAME_THE_SPLITS = "Write train, val or test, or set `resplit: true` to have the splits made."
UNKNOWN_GROUPS = {"", "NA", "N/A", "NaN", "nan"}  # as R and pandas write a missing value

_ROLE_OF = {word: role for role, ranks in SPELLINGS.items() for word in " ".join(ranks).split()}
_YES_OR_NO = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n"], False),
}


@dataclass(eq=False)
class Column:
    header: str
    values: list[str]
    role: str = ""  # "" while it is not used


def role_of(header: str, named: Named) -> str:
    """The role that a header could have, or ""."""
    name = bare(header)
    chosen = (role for role in named if bare(named[role]) == name)
    return next(chosen, "" if _ROLE_OF.get(name) in named else _ROLE_OF.get(name, ""))


def split_in(name: str, words: str) -> str | None:
    """The split in `train_x` or `X_valid`, "" for plain `x`, and None if no word fits."""
    name = bare(name)
    for word in words.split():
        for rest in {name.removeprefix(word), name.removesuffix(word)} - {name}:
            if not rest or split_named(rest):
                return split_named(rest)
    return None


def find_roles(
    place: str,
    columns: Sequence[Column],
    named: Named,
    spellings: Spellings = SPELLINGS,
) -> dict[str, Column]:
    """The columns whose headers give them a role. `place` begins each message."""
    roles: dict[str, Column] = {}
    for role in sorted(spellings, key=lambda role: role not in named):
        free = [column for column in columns if not column.role]
        if role in named:
            found = [c for c in free if c.header == named[role]] or _spelt(free, bare(named[role]))
            if not found:
                hint = did_you_mean(named[role], [column.header for column in columns])
                raise InputError(
                    f'{place}: no column "{named[role]}"{hint}. Correct `{role}` under `columns`.'
                )
        else:
            if role == "group":  # an empty `patient_id` must not hide a filled `lesion_id`
                free = [column for column in free if not UNKNOWN_GROUPS.issuperset(column.values)]
            found = next(filter(None, (_spelt(free, rank) for rank in spellings[role])), [])
        if found:
            roles[role] = choose(place, role, found)
    return roles


def choose(place: str, role: str, candidates: Sequence[Column]) -> Column:
    if len(candidates) > 1:
        options = " and ".join(f'"{column.header}"' for column in candidates)
        raise InputError(
            f"{place}: the columns {options} could each be the {role}. "
            f"Choose with `columns: {{{role}: HEADER}}`."
        )
    candidates[0].role = role
    return candidates[0]


def mostly(answers: Iterable[object]) -> bool:
    found = list(map(bool, answers))
    return sum(found) > len(found) / 2


def _spelt(columns: Sequence[Column], words: str) -> list[Column]:
    return [column for column in columns if bare(column.header) in words.split()]


# The split: in names, whatever its column is called, or by yes and no under `is_test`.


def split_flagged_by(header: str) -> str:
    """The split that a header such as `is_test`, `valid` or `is_training_image` marks, or ""."""
    return split_named(bare(header).removeprefix("is").removesuffix("image"))


def is_split_question(header: str) -> bool:
    """Such as `is_test`. A bare `test` may as well be a class or a finding."""
    return bare(header).startswith("is") and bool(split_flagged_by(header))


def yes_or_no(text: str) -> bool | None:
    """However it is spelt; None for anything else."""
    return _YES_OR_NO.get(plain_number(folded(text).replace(",", ".")))


def find_split(
    place: str, columns: Sequence[Column], given: Column | None, problems: Problems
) -> Column | None:
    """`given` is the column that its header makes the split."""
    if given and _is_flag(given):
        return _from_flags([given])
    if given:
        return Column(given.header, from_split_numbers(given.values, problems), "split")
    free = [column for column in columns if not column.role]
    if found := [c for c in free if mostly(map(split_named, filter(None, c.values)))]:
        return choose(place, "split", found)
    flags = [choose(place, "split", [column]) for column in free if _is_flag(column)]
    for column in flags:
        name, marked = column.header, sum(yes_or_no(text) is True for text in column.values)
        # `is_valid` may mean "the image is fine".
        is_mostly_val = split_flagged_by(name) == "val" and marked > len(column.values) / 2
        if is_mostly_val or not is_split_question(name):
            case = f'"{name}" marks {marked} of {len(column.values)} rows'
            fix = f"If it does, set `columns: {{split: {name}}}`; if not, `resplit: true`."
            problems.error("A column that may give the split", case, fix)
        else:
            problems.warn(Finding("split_column_guessed"), name)
    return _from_flags(flags) if flags else None


def from_split_numbers(values: list[str], problems: Problems) -> list[str]:
    """Three numbers count the splits in their usual order. Two could mean either."""
    numbers = sorted(set(map(plain_number, set(values))) - {""})
    if numbers not in (["0", "1", "2"], ["1", "2", "3"]):
        return values
    problems.warn(Finding("splits_from_numbers", numbers=numbers))
    names = dict(zip(numbers, ("train", "val", "test"), strict=True))
    return [names.get(plain_number(value), "") for value in values]


def _is_flag(column: Column) -> bool:
    answers = map(yes_or_no, column.values)
    return bool(split_flagged_by(column.header)) and any(each is not None for each in answers)


def _from_flags(flags: Sequence[Column]) -> Column:
    splits = [split_flagged_by(flag.header) for flag in flags]
    unmarked = next((split for split in ("train", "test", "val") if split not in splits), "")
    # A blank means no, unless no is spelt out elsewhere in its column.
    spelt_out = [False in map(yes_or_no, flag.values) for flag in flags]
    values = []
    for texts in zip(*(flag.values for flag in flags), strict=True):
        row = list(zip(texts, map(yes_or_no, texts), splits, spelt_out, strict=True))
        marked = " and ".join(split for _, answer, split, _ in row if answer)
        unclear = (
            text for text, answer, _, is_spelt in row if answer is None and (text or is_spelt)
        )
        values.append(marked or next(unclear, unmarked))
    return Column(flags[0].header, values, "split")
