"""The test of one candidate against another. docs/tables.md explains the fields."""

from dataclasses import dataclass

TOO_FEW_EXAMPLES = "too few independent test examples to name a winner"  # a note


@dataclass(frozen=True, kw_only=True)
class SeedTests:
    """Paired tests over seeds. One that is undefined is None."""

    wins: int
    ties: int
    losses: int
    effect_size: float | None = None
    p_t: float | None = None
    p_wilcoxon: float | None = None
    seed_verdict: str = "tie"


@dataclass(frozen=True, kw_only=True)
class Verdict(SeedTests):
    """The seed tests, with the bootstrap over examples that may name a winner."""

    a: str
    b: str
    seeds: int
    mean_a: float
    mean_b: float
    difference: float
    relative_difference: float | None
    ci_low: float
    ci_high: float
    p_bootstrap: float
    winner: str
    note: str


@dataclass(frozen=True, kw_only=True)
class Comparison(Verdict):
    """A verdict, with what was compared and where."""

    eval_set: str
    classes: str
    metric: str
    shots: int | None
    comparison: str
    chosen_on: str
    method_a: str
    method_b: str
