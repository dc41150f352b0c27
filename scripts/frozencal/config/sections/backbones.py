"""The keys of an entry under `backbones`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, field_validator, model_validator

from frozencal.config.fields import (
    Count,
    Integer,
    Name,
    NotNegative,
    Number,
    Positive,
    Section,
    Values,
)
from frozencal.errors import did_you_mean
from frozencal.records.prompts import MiniatureRecipe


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
