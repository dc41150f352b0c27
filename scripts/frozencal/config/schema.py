"""Every key of the configuration. Default values live in config/defaults.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from frozencal.config.fields import (
    Count,
    CountOrAuto,
    ExistingPath,
    Fraction,
    Integer,
    Name,
    NotNegative,
    Number,
    Pattern,
    Positive,
    Section,
    Seed,
    SomeValues,
    ValidationShots,
    Values,
)

SOURCE_KINDS = ("folder", "table", "features", "embedded", "layout")

Criterion = Literal["auto", "ece", "nll", "brier"]
Grids = dict[str, dict[str, SomeValues[Number]]]
ProtocolName = Literal["few_shot", "base_to_new", "leave_one_domain_out", "shift", "lambda_sweep"]


class Dataset(Section):
    folder: ExistingPath | None = None
    table: ExistingPath | None = None
    features: ExistingPath | None = None
    embedded: Literal["digits"] | None = None
    layout: dict[str, Any] | None = None

    root: ExistingPath | None = None
    columns: dict[Literal["path", "label", "split", "group", "domain"], str] | None = None
    group_pattern: Pattern | None = None
    domain_folders: bool | None = None
    train_domains: SomeValues[str] | None = None
    limit: Count | None = None
    unreadable: Literal["stop", "skip"] | None = None
    duplicates: Literal["stop", "drop", "keep"] | None = None
    split_seed: Seed | None = None
    val_fraction: Fraction | None = None
    test_fraction: Fraction | None = None
    template: str | None = None
    names: dict[str, str] | None = None
    normalize: bool | None = None
    part: Literal["captions", "adaptation"] | None = None
    style: str | None = None

    # Catalogue entries only.
    path: ExistingPath | None = None
    title: str | None = None
    classes: Count | None = None
    sizes: dict[Literal["train", "val", "test"], Integer] | None = None
    domains: list[str] | None = None
    test_only: bool | None = None
    files: list[dict[str, Any]] | None = None
    manual: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in SOURCE_KINDS) != 1:
            raise ValueError("give exactly one of folder, table and features")
        if self.path and not self.layout:
            raise ValueError("path is only for a copy of a catalogue dataset; remove it")
        if self.normalize and not self.features:
            raise ValueError("normalize is for a features file; for images, set it on the backbone")
        if self.template is not None and self.template.count("{}") != 1:
            raise ValueError("template needs one {} where the class name goes")
        return self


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


class Backbone(Section):
    library: Literal["timm", "open_clip", "transformers", "torchvision", "cifar"]
    model: str
    pretrained: str | None = None
    revision: str | None = None
    checkpoint: str | None = None
    train: CnnRecipe | None = None
    miniature: Miniature | None = None
    family: Literal["clip", "dinov2", "same_domain_cnn", "transfer_cnn", "other"] | None = None
    image_size: Annotated[Integer, Field(ge=8, le=4096)] | None = None
    resize: Literal["crop", "pad"] | None = None
    mean: Annotated[list[Number], Field(min_length=3, max_length=3)] | None = None
    std: Annotated[list[Positive], Field(min_length=3, max_length=3)] | None = None
    middle: Count | None = None
    normalize: bool = False

    @model_validator(mode="after")
    def _has_weights(self) -> Self:
        if self.train and self.library != "cifar":
            raise ValueError("only backbones of the library cifar can be trained; remove train")
        if self.library == "cifar" and not (self.train or self.checkpoint):
            raise ValueError("the library cifar has no pretrained weights; give a checkpoint")
        return self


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
    learning_rates: SomeValues[Positive]
    epochs: Count
    batch_size: CountOrAuto
    patience: Count
    weight_decay: NotNegative
    guard: Literal["balanced_accuracy", "twice_chance"]
    validation: Literal["auto", "split", "folds"]
    folds: Annotated[Integer, Field(ge=2, le=20)]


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


class Shift(Section):
    corruptions: Values[Literal["blur", "noise", "jpeg", "contrast"]]
    strengths: SomeValues[Annotated[Integer, Field(ge=1, le=5)]]
    test_on: dict[str, Values[str]]


class Analysis(Section):
    alpha: Fraction
    bins: Count
    resamples: Annotated[Integer, Field(ge=100)]
    calibrators: Values[Literal["ts", "vector", "dirichlet"]]
    ts_on_all: bool
    target_error: Fraction


class Predict(Section):
    folder: ExistingPath
    model: Name | None = None


class Config(Section):
    name: Name
    note: str
    paper: Values[Literal["probing", "calshift"]]
    parts: dict[Name, SomeValues[str]]
    data_dir: str
    skip: Values[str]
    objectives: Values[ExistingPath]
    export: bool
    archive_logits: bool
    device: Literal["auto", "cpu", "cuda", "mps"]
    precision: Literal["float32", "bfloat16", "float16"]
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
