"""Every key of the configuration. Default values live in config/defaults.yaml."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from frozencal.data.source import Source
from frozencal.errors import did_you_mean
from frozencal.files import Record
from frozencal.probing.recipe import Conditioning
from frozencal.prompting.methods import MiniatureRecipe
from frozencal.registry import Declaration, built_in

# The kinds of value that the configuration holds.

T = TypeVar("T")


@dataclass
class UnknownKey:
    """Stands in for an unknown key's value, to carry the valid keys to the error message."""

    valid: list[str]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        valid = list(cls.model_fields)
        return {key: value if key in valid else UnknownKey(valid) for key, value in given.items()}


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _null_from_text(value: Any) -> Any:
    """Inside a mapping, Snakemake's --config leaves every value as text."""
    return None if value in ("null", "None", "~") else value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError("a name becomes a folder, so it may hold only letters, digits and _ . -")
    return name


def _existing(path: str) -> str:
    found = Path(path).expanduser()
    if not found.exists():
        near = did_you_mean(found, found.parent.iterdir()) if found.parent.is_dir() else ""
        start = "" if found.is_absolute() else f"; relative paths start at {Path.cwd()}"
        raise ValueError(f"there is no such file or folder{near}{start}")
    return str(found)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from error
    return pattern


def _expecting(expected: str) -> WrapValidator:
    """Give a union one message, in place of one for each of its members."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            raise ValueError(f"it should be {expected}") from error

    return WrapValidator(validate)


Number = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Fraction = Annotated[Number, Field(gt=0, lt=1)]
FractionOrOff = Annotated[Fraction | None, BeforeValidator(_null_from_text)]
Integer = Annotated[int, BeforeValidator(_not_a_switch)]
Count = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0, lt=2**32)]
CountOrAuto = Annotated[Count | Literal["auto"], _expecting('"auto" or a whole number above 0')]
ValidationShots = Annotated[
    Count | Literal["auto", "all"], _expecting('"auto", "all" or a whole number above 0')
]
Name = Annotated[str, AfterValidator(_check_name)]
ExistingPath = Annotated[str, AfterValidator(_existing)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]

# Sorted and without repeats, so that the order of a list never changes a key.
Values = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(lambda v: sorted(set(v)))]
SomeValues = Annotated[Values[T], Field(min_length=1)]


Criterion = Literal["auto", "ece", "nll", "brier"]
Grids = dict[str, dict[str, SomeValues[Number]]]


class Training(Section):
    """What probes and prompts both set."""

    settings: Values[str]
    methods: SomeValues[str]
    seeds: SomeValues[Seed]
    grids: Grids
    select_on: Criterion
    detach_weights: bool
    cmp_form: Literal["published", "complement"]
    fisher_scale: Literal["mean", "sum"]


class Probing(Training):
    variants: SomeValues[Literal["1L", "2L"]]
    conditioning: SomeValues[Conditioning]
    learning_rates: SomeValues[Positive]
    epochs: Count
    batch_size: CountOrAuto
    patience: Count
    weight_decay: NotNegative
    guard: Literal["balanced_accuracy", "twice_chance"]
    validation: Literal["auto", "split", "folds"]
    folds: Annotated[Integer, Field(ge=2, le=20)]


# The keys under `prompting`.

ProtocolName = Literal["few_shot", "base_to_new", "leave_one_domain_out", "shift", "lambda_sweep"]


class Protocol(Section):
    """What one protocol runs differently from the rest of `prompting`."""

    settings: Values[str] | None = None
    methods: SomeValues[str] | None = None
    shots: SomeValues[Seed] | None = None
    classes: Literal["all", "base"] | None = None
    lambda1: SomeValues[NotNegative] | None = None
    lambda2: SomeValues[NotNegative] | None = None


class Prompting(Training):
    protocols: dict[ProtocolName, Protocol]
    shots: SomeValues[Seed]
    classes: Literal["all", "base"]
    lambda1: SomeValues[NotNegative]
    lambda2: SomeValues[NotNegative]
    context_length: Annotated[Integer, Field(ge=1, le=70)]
    context_words: str | None
    class_specific: bool
    name_position: Literal["end", "middle", "front"]
    loss: Literal["cross_entropy", "symmetric"]
    epochs: CountOrAuto
    views: Count
    validation_shots: ValidationShots
    batch_size: Count
    learning_rate: Positive

    @field_validator("protocols", mode="before")
    @classmethod
    def _names_alone_will_do(cls, given: Any) -> Any:
        given = [given] if isinstance(given, str) else given
        if isinstance(given, list):
            return {str(name): {} for name in given}
        return {k: v or {} for k, v in given.items()} if isinstance(given, dict) else given


# The keys of an entry under `backbones`.


class CnnRecipe(Section):
    epochs: Count
    batch_size: Count
    learning_rate: Positive
    nesterov: bool
    weight_decay: NotNegative
    milestones: Values[Count]
    decay: Positive


class Miniature(Section):
    captions: Name
    image_tower: Name
    recipe: dict[str, Any]

    @field_validator("recipe")
    @classmethod
    def _is_a_recipe(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = list(vars(TypeAdapter(MiniatureRecipe).validate_python(given)))
        if unknown := sorted(given.keys() - known):
            raise ValueError(
                f'there is no key "{unknown[0]}"{did_you_mean(unknown[0], known)}. '
                f"The keys are {', '.join(known)}"
            )
        return given


class Backbone(Section):
    library: Literal["timm", "open_clip", "transformers", "torchvision", "cifar"]
    model: str
    pretrained: str | None = None
    revision: str | None = None
    checkpoint: str | None = None
    prefix: str | None = None
    arguments: dict[str, Any] | None = None
    train: CnnRecipe | None = None
    miniature: Miniature | None = None
    family: Literal["clip", "dinov2", "same_domain_cnn", "transfer_cnn", "other"] | None = None
    image_size: Annotated[Integer, Field(ge=8, le=4096)] | None = None
    resize: Literal["crop", "pad"] | None = None
    mean: Annotated[list[Number], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None
    middle: Count | None = None
    normalize: bool = False

    @property
    def may_have_text_tower(self) -> bool:
        """As far as can be told before its weights are read."""
        if self.library != "transformers":
            return self.library == "open_clip"
        is_named_so = re.search("clip|siglip", self.model.lower())
        return bool(is_named_so or self.family == "clip" or (self.checkpoint and not self.family))

    @field_validator("arguments")
    @classmethod
    def _exponents_are_numbers(cls, given: dict[str, Any] | None) -> dict[str, Any] | None:
        """YAML reads 1e-5 as text."""
        return given and {
            name: float(value) if re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", str(value)) else value
            for name, value in given.items()
        }

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if self.train and self.library != "cifar":
            raise ValueError("only backbones of the library cifar can be trained; remove train")
        if self.library == "cifar" and not (self.train or self.checkpoint):
            raise ValueError("the library cifar has no pretrained weights; give a checkpoint")
        if self.prefix and not self.checkpoint:
            raise ValueError("prefix chooses a network in a checkpoint; give one, or remove prefix")
        if self.arguments and self.library != "timm":
            raise ValueError("only the library timm takes arguments; remove them")
        return self


# The keys of an entry under `datasets`.

SOURCE_KINDS = ("folder", "table", "features", "predictions", "embedded", "layout")
_OWN_DATA_KEYS = (
    *("exclude", "resplit", "find_relatives", "encoding", "intensity_range", "bands"),
    "more_labels",
)

Split = Literal["train", "val", "test"]


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        raise ValueError("there is no such encoding. Examples: utf-8, cp1251, gbk") from error
    return name


def _check_range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("it should be [black, white], the lower value first")
    return ends


def _check_bands(bands: list[int]) -> list[int]:
    if len(bands) not in (1, 3):
        raise ValueError("it should list one band, or three for red, green and blue")
    return bands


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


_SOURCE = TypeAdapter(Source)
_ONE_PATH, _PATH_BY_SPLIT = TypeAdapter(ExistingPath), TypeAdapter(dict[Split, ExistingPath])


def _check_tables(given: Any) -> Any:
    """A union would report a wrong path twice, once for each of its members."""
    return (_PATH_BY_SPLIT if isinstance(given, dict) else _ONE_PATH).validate_python(given)


Tables = Annotated[str | dict[str, str], BeforeValidator(_check_tables)]
Encoding = Annotated[str, AfterValidator(_check_encoding)]
IntensityRange = Annotated[list[Number], AfterValidator(_check_range)]
Bands = Annotated[list[Count], BeforeValidator(_listed), AfterValidator(_check_bands)]


def _check_classes(given: Any) -> int | str | list[str]:
    """A catalogue entry gives their number."""
    if given == "all" or (type(given) is int and given > 0):
        return given
    names = given.split(",") if isinstance(given, str) else given
    names = [str(name).strip() for name in names] if isinstance(names, list) else []
    if len(set(names)) < max(len(names), 2):
        raise ValueError("give a list of two or more different classes, or all")
    return names


Classes = Annotated[int | str | list[str], BeforeValidator(_check_classes)]


class Dataset(Section):
    folder: ExistingPath | None = None
    table: Tables | None = None
    features: ExistingPath | None = None
    predictions: ExistingPath | None = None
    embedded: Literal["digits"] | None = None
    layout: dict[str, Any] | None = None

    root: ExistingPath | None = None
    columns: dict[Literal["path", "label", "split", "group", "domain"], str] | None = None
    labels: ExistingPath | None = None
    more_labels: SomeValues[ExistingPath] | None = None
    outputs: Literal["logits", "probabilities"] | None = None
    encoding: Encoding | None = None
    exclude: Pattern | None = None
    intensity_range: IntensityRange | None = None
    bands: Bands | None = None
    group_pattern: Pattern | None = None
    domain_folders: bool | None = None
    classes: Classes | None = None
    train_domains: SomeValues[str] | None = None
    limit: Count | None = None
    unreadable: Literal["stop", "skip"] | None = None
    masks: Literal["skip", "keep"] | None = None
    duplicates: Literal["stop", "drop", "keep"] | None = None
    find_relatives: bool | None = None
    resplit: bool | None = None
    test_only: bool | None = None
    split_seed: Seed | None = None
    val_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    template: str | Annotated[list[str], Field(min_length=1)] | None = None
    names: dict[str, str] | None = None
    normalize: bool | None = None
    part: Literal["captions", "adaptation"] | None = None
    style: str | None = None

    # Catalogue entries only.
    path: ExistingPath | None = None
    title: str | None = None
    sizes: dict[Split, Integer] | None = None
    domains: list[str] | None = None
    files: list[dict[str, Any]] | None = None
    manual: str | None = None

    def source(self) -> Source:
        keys = self.model_dump(exclude_none=True)
        catalogued = {"catalogued": keys, "classes": None} if self.layout else {}
        return _SOURCE.validate_python(keys | catalogued)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in SOURCE_KINDS) != 1:
            raise ValueError("give exactly one of folder, table, features and predictions")
        if self.path and not self.layout:
            raise ValueError("path is only for a copy of a catalogue dataset; remove it")
        if self.normalize and not self.features:
            raise ValueError("normalize is for a features file; for images, set it on the backbone")
        if self.layout and (keys := [key for key in _OWN_DATA_KEYS if getattr(self, key)]):
            raise ValueError(f"a catalogue dataset is read as published; remove {keys[0]}")
        if self.classes and isinstance(self.classes, int) != bool(self.layout):
            raise ValueError("classes is a list or all, and for a catalogue dataset their number")
        if self.labels and not (self.features or self.predictions):
            raise ValueError("labels is for features or predictions; for images, give a table")
        if self.outputs and not self.predictions:
            raise ValueError("outputs is for a predictions file; remove it")
        if self.template is not None and any(t.count("{}") != 1 for t in _listed(self.template)):
            raise ValueError("template needs one {} where the class name goes")
        return self


# The configuration as a whole. Default values live in config/defaults.yaml.


class Shift(Section):
    corruptions: Values[Literal["blur", "noise", "jpeg", "contrast"]]
    strengths: SomeValues[Annotated[Integer, Field(ge=1, le=5)]]
    test_on: dict[str, Values[str]]


class Analysis(Section):
    alpha: Fraction
    bins: Count
    resamples: Annotated[Integer, Field(ge=100)]
    calibrators: Values[str]
    ts_on_all: bool
    target_error: Fraction
    assurance: FractionOrOff
    set_coverage: FractionOrOff
    sets_per_class: bool
    unfamiliar_rate: FractionOrOff
    catch: dict[str, Fraction]
    answer_for: Literal["image", "group"]
    rehearse: bool


class Predict(Section):
    folder: ExistingPath
    model: Name | None = None
    group_pattern: str | None = None


class Config(Section):
    name: Name
    note: str
    paper: Values[Literal["probing", "calshift"]]
    parts: dict[Name, SomeValues[str]]
    data_dir: str
    skip: Values[str]
    plugins: Values[ExistingPath]
    race: bool
    export: bool
    archive_logits: bool
    thumbnails: bool
    archive_thumbnails: bool
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["float32", "bfloat16", "float16"]
    tf32: bool
    memory_mb: Count
    datasets: dict[Name, Dataset]
    backbones: dict[Name, Backbone]
    probing: Probing
    prompting: Prompting
    shift: Shift
    analysis: Analysis
    predict: Predict | None = None
    archive: ExistingPath | None = None

    @field_validator("predict", mode="before")
    @classmethod
    def _a_folder_alone_will_do(cls, given: Any) -> Any:
        return {"folder": given} if isinstance(given, str) else given

    @field_validator("name")
    @classmethod
    def _is_not_the_cache(cls, name: str) -> str:
        if name.casefold() in {"cache", "readme.md"}:
            raise ValueError(f"results/{name} is the workflow's own; choose another name")
        return name


# Each prompting protocol with everything that it runs spelt out.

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
