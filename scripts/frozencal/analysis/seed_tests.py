"""The probing paper's tests over seeds, and Holm's adjustment."""

from dataclasses import replace

import numpy as np
from scipy import stats

from frozencal.records.arrays import Array
from frozencal.records.comparisons import SeedTests

# Seeds that train the same model differ by float32 rounding, which stays below this in a score.
ROUNDING = 1e-5


def seed_tests(differences: Array, *, lower_is_better: bool, alpha: float) -> tuple[SeedTests, str]:
    """Paired two-sided tests of a - b [seeds], and a note."""
    gains = -differences if lower_is_better else differences
    tied = np.abs(differences) < ROUNDING
    outcome = SeedTests(
        wins=int((gains[~tied] > 0).sum()),
        ties=int(tied.sum()),
        losses=int((gains[~tied] < 0).sum()),
    )
    if len(differences) < 2:
        return outcome, "no seed variance (one seed)"
    spread = differences.std(ddof=1)
    if spread < ROUNDING or tied.all():
        return outcome, "no seed variance"
    p_t = float(stats.ttest_1samp(differences, 0).pvalue)
    untied = differences[~tied]
    outcome = replace(
        outcome,
        effect_size=float(differences.mean() / spread),
        p_t=p_t,
        p_wilcoxon=float(stats.wilcoxon(untied).pvalue),
        seed_verdict="tie" if p_t >= alpha else "win" if gains.mean() > 0 else "loss",
    )
    least = 2.0 ** (1 - len(differences))
    note = f"with {len(differences)} seeds Wilcoxon cannot go below {least:g}"
    return outcome, note if least >= alpha else ""


def holm(p_values: Array) -> Array:
    """Holm's step-down adjustment. NaN marks a test not made: it stays, and is not counted."""
    made = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[made] = np.maximum.accumulate(p_values[made] * np.arange(len(made), 0, -1)).clip(max=1)
    return adjusted
