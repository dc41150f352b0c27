"""The keys that `probing` and `prompting` share."""

from typing import Literal

from frozencal.config.fields import (
    Number,
    Section,
    Seed,
    SomeValues,
    Values,
)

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
