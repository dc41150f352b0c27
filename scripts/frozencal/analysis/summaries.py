"""The probing paper's summaries of a study, each the best of some methods and variants."""

from frozencal.analysis.candidates import best_on_validation, mean_score
from frozencal.records.results import Candidate, Results
from frozencal.records.studies import Study

# Each summary's roles of objective, and the role of the calibrator on top, if there is one.
SUMMARIES: dict[str, tuple[set[str], str | None]] = {
    "ts": ({"baseline"}, "baseline"),
    "bcalerr": ({"paper_rival"}, None),
    "best_lp": ({"paper", "paper_rival", "paper_proposal"}, None),
    "best_v": ({"paper_proposal"}, None),
}
COMPARED_SUMMARIES = (("best_v", "bcalerr"), ("best_v", "ts"), ("best_lp", "ts"), ("bcalerr", "ts"))


def members_of(summary: str, study: Study, results: Results) -> list[Candidate]:
    objective_roles, calibrator_role = SUMMARIES[summary]
    return [
        each
        for each in results.candidates.values()
        if study.method(each.objective).role in objective_roles
        and (study.method(each.calibrator).role if each.calibrator else None) == calibrator_role
    ]


def summary_holders(study: Study, results: Results, chosen_on: str) -> dict[str, Candidate]:
    """The candidate that each summary stands for, chosen on "test" or on "validation"."""
    test = results.on("test")
    holders = {}
    for summary in SUMMARIES:
        rivals = [each for each in members_of(summary, study, results) if each.candidate in test]
        if rivals and chosen_on == "test":
            holders[summary] = min(rivals, key=lambda each: mean_score(test[each.candidate], "ece"))
        elif rivals:
            holders[summary] = best_on_validation(rivals, results.select_on)
    return holders
