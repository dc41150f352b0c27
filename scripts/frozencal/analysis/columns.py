"""The columns of each table, in order. docs/tables.md explains them."""

from frozencal.analysis.metrics import SCORES, VALIDATION_SCORES

_SETTING = "study dataset backbone family"
_STUDY = f"{_SETTING} track protocol held_out"
_VALIDATION = " ".join(f"val_{name}" for name in VALIDATION_SCORES)
_SCORES = " ".join(SCORES)

_TABLES = {
    "probing": f"""{_SETTING} variant method seed eval_set candidate objective calibrator params
        epoch temperature {_VALIDATION} {_SCORES}""",
    "prompting": f"""{_STUDY} classes method lambda1 lambda2 shots seed eval_set candidate objective
        calibrator params selected miniature epoch temperature {_VALIDATION} {_SCORES}""",
    "summary": f"""{_STUDY} eval_set classes candidate method objective calibrator variant shots
        lambda1 lambda2 selected miniature params seeds {_VALIDATION} {_SCORES} accuracy_sd
        ece_sd""",
    "best": f"""{_STUDY} role chosen_on candidate method variant ece ece_sd ece_floor ece_floor_high
        accuracy note""",
    "significance": f"""{_STUDY} eval_set classes shots comparison chosen_on metric a b method_a
        method_b seeds mean_a mean_b difference relative_difference ci_low ci_high effect_size p_t
        p_wilcoxon p_bootstrap p_t_holm p_bootstrap_holm holm_tests wins ties losses seed_verdict
        winner note""",
    "reliability": f"""{_STUDY} eval_set classes candidate bin lower upper count confidence accuracy
        band_low band_high""",
    "recall": f"{_STUDY} candidate class examples recall",
    "budget": f"""{_STUDY} variant method budget grid_size expected_val_ece expected_val_nll
        expected_val_accuracy chance_of_none equal_budget""",
    "sweep": f"{_STUDY} variant method params {_VALIDATION} eligible selected at_edge select_on",
    "confusion": f"{_STUDY} candidate true predicted count answered",
    "abstention": f"{_STUDY} candidate class examples answered error",
    "warnings": f"{_STUDY} message",
}
COLUMNS = {table: names.split() for table, names in _TABLES.items()}
