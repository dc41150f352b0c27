"""The columns of each table, in order. docs/tables.md explains them."""

from collections.abc import Set
from typing import Any

from frozencal.metrics.registry import METRICS
from frozencal.records.results import VALIDATION_SCORES

Row = dict[str, Any]  # of a table, by column

STUDY_COLUMNS = (
    *("dataset", "backbone", "family", "track"),
    *("protocol", "held_out", "miniature", "conditioning"),
)


def columns_of_tables(scored: Set[str] = frozenset()) -> dict[str, list[str]]:
    """`scored` names the scores at hand. Those of users' metrics become the last columns."""
    built_in = METRICS.built_in_names
    own = " ".join(sorted(scored - {*built_in, "temperature"}))
    setting = "study dataset backbone family"
    study = f"{setting} track protocol held_out"
    validation = " ".join(f"val_{name}" for name in VALIDATION_SCORES)
    scores = " ".join(built_in)
    tables = {
        "probing": f"""{setting} variant method seed eval_set candidate objective calibrator params
            epoch temperature {validation} {scores} conditioning {own}""",
        "prompting": f"""{study} classes method lambda1 lambda2 shots seed eval_set candidate
            objective calibrator params selected miniature epoch temperature {validation} {scores}
            {own}""",
        "summary": f"""{study} eval_set classes candidate method objective calibrator variant shots
            lambda1 lambda2 selected miniature params seeds {validation} {scores} accuracy_sd
            ece_sd conditioning {own}""",
        "best": f"""{study} role chosen_on candidate method variant ece ece_sd ece_floor
            ece_floor_high accuracy note""",
        "significance": f"""{study} eval_set classes shots comparison chosen_on metric a b method_a
            method_b seeds mean_a mean_b difference relative_difference ci_low ci_high effect_size
            p_t p_wilcoxon p_bootstrap p_t_holm p_bootstrap_holm holm_tests wins ties losses
            seed_verdict winner note""",
        "reliability": f"""{study} eval_set classes candidate bin lower upper count confidence
            accuracy band_low band_high""",
        "recall": f"{study} candidate class examples recall",
        "budget": f"""{study} variant method budget grid_size expected_val_ece expected_val_nll
            expected_val_accuracy chance_of_none equal_budget""",
        "sweep": f"{study} variant method params {validation} eligible selected at_edge select_on",
        "confusion": f"{study} candidate true predicted count answered",
        "abstention": f"{study} candidate class examples answered error",
        "decisions": f"""{study} candidate eval_set threshold target_error images answered wrong
            share_answered error error_low error_high share_flagged set_coverage set_size {scores}
            {own}""",
        "coverage": f"{study} candidate eval_set threshold share_answered error",
        "images": "id label predicted confidence abstain unfamiliar study dataset",
        "audit": "id finding other label split other_split strength study dataset",
        "warnings": f"{study} message code",
    }
    return {table: names.split() for table, names in tables.items()}
