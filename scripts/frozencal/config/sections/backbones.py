"""The keys of an entry under `backbones`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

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
