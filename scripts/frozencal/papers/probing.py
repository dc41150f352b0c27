"""The probing paper's Tables 1 to 3, for whichever settings ran."""

import pandas as pd

from frozencal.papers.measurements import ROLES, Measurements, PaperTable, too_few_examples, where
from frozencal.papers.shown import NOT_RUN, percent, signed

FOUNDATION = ["clip", "dinov2"]
COMPARISONS = {
    "best_v_vs_bcalerr": "Best V vs BCalErr",
    "best_v_vs_ts": "Best V vs TS",
    "best_lp_vs_ts": "Best LP vs TS",
}
UNTESTED = "not testable"
_OUTCOMES = {"win": "wins", "loss": "losses", "tie": "ties"}
_RULES = {"seed_verdict": "seed t-test", "robust_verdict": "robust"}
_ROLE_COLUMNS = ["candidate", "ece", "ece_sd", "ece_floor"]

_ECE_CAPTION = (
    "Test ECE in percent, mean ± standard deviation over seeds. Rows chosen on test follow the "
    "paper and are descriptive only; rows chosen on validation are what a user can act on. The "
    "noise floors, in the order of the columns, are what perfectly calibrated models would score."
)


def probing_tables(measured: Measurements) -> list[PaperTable]:
    scores = _scores(measured)
    foundation = scores.family.isin(FOUNDATION)
    cnns_first = scores[~foundation].sort_values(
        "family", key=lambda family: family != "same_domain_cnn", kind="stable"
    )
    tests = paired_tests(measured)
    return [
        _ece_table("probing_table1", "Probing Table 1: foundation models", scores[foundation]),
        _counts_table(tests),
        _tests_table(tests),
        _ece_table("probing_table3", "Probing Table 3: CNNs and other features", cnns_first),
    ]


def paired_tests(measured: Measurements) -> pd.DataFrame:
    """The paper's comparisons on the test set, with `robust_verdict` beside `seed_verdict`.

    A test that could not be run has the verdict UNTESTED, and is no tie.
    """
    tests = where(measured.significance, eval_set="test", metric="ece")
    tests = tests[tests.comparison.isin(list(COMPARISONS))]
    verdicts = [{row.a: "win", row.b: "loss"}.get(row.winner, "tie") for row in tests.itertuples()]
    tests = tests.assign(robust_verdict=verdicts)
    return tests.assign(
        seed_verdict=tests.seed_verdict.where(tests.p_t.notna(), UNTESTED),
        robust_verdict=tests.robust_verdict.mask(too_few_examples(tests), UNTESTED),
    )


def _scores(measured: Measurements) -> pd.DataFrame:
    """A row per setting and way of choosing, with a few columns per role."""
    keys = ["setting", "dataset", "backbone", "family", "chosen_on"]
    rows = []
    for values, chosen in measured.best.groupby(keys, sort=False):
        row = dict(zip(keys, values, strict=True))
        for best in chosen.to_dict("records"):
            row |= {f"{best['role']}_{column}": best[column] for column in _ROLE_COLUMNS}
        rows.append(row | {"note": "; ".join(dict.fromkeys(filter(None, chosen.note)))})
    for missing in where(measured.not_run, track="probing").to_dict("records"):
        rows.append(missing | {"chosen_on": "", "note": missing["reason"]})
    per_role = [f"{role}_{column}" for role in ROLES for column in _ROLE_COLUMNS]
    return pd.DataFrame(rows, columns=[*keys, *per_role, "note"])


def _ece_table(name: str, title: str, scores: pd.DataFrame) -> PaperTable:
    def entry(row: dict, role: str) -> str:
        score = percent(row[f"{role}_ece"], row[f"{role}_ece_sd"], digits=3)
        return f"{score} ({row[f'{role}_candidate']})" if score else NOT_RUN

    def floors(row: dict) -> str:
        each = [percent(row[f"{role}_ece_floor"]) for role in ROLES]
        return " / ".join(floor or "-" for floor in each) if any(each) else ""

    frame = pd.DataFrame(
        {
            "Setting": row["setting"],
            "Family": row["family"].replace("_", " "),
            "Chosen on": row["chosen_on"],
            **{header: entry(row, role) for role, header in ROLES.items()},
            "Noise floors": floors(row),
            "Note": row["note"],
        }
        for row in scores.to_dict("records")
    )
    return PaperTable.of(name, title, _ECE_CAPTION, scores, frame)


def _counts_table(tests: pd.DataFrame) -> PaperTable:
    # The paper compares with BCalErr on every setting, and with TS on foundation models only.
    scope = ["foundation" if family in FOUNDATION else "other" for family in tests.family]
    tests = tests.assign(scope=scope)
    tests.loc[tests.comparison == "best_v_vs_bcalerr", "scope"] = "all"
    keys = ["comparison", "scope", "chosen_on"]
    rows = []
    for comparison in COMPARISONS:
        for values, group in where(tests, comparison=comparison).groupby(keys):
            for column, rule in _RULES.items():
                row = dict(zip(keys, values, strict=True), settings=len(group), rule=rule)
                for outcome, count in (_OUTCOMES | {UNTESTED: "untested"}).items():
                    settings = group.setting[group[column] == outcome]
                    row |= {count: len(settings), f"{count}_in": ", ".join(settings)}
                rows.append(row)
    outcomes = [*_OUTCOMES.values(), *(f"{count}_in" for count in _OUTCOMES.values())]
    columns = [*keys, "settings", "rule", *outcomes, "untested", "untested_in"]
    counts = pd.DataFrame(rows, columns=columns)
    frame = pd.DataFrame(
        {
            "Comparison": f"{COMPARISONS[row.comparison]} ({row.scope}: {row.settings})",
            "Chosen on": row.chosen_on,
            "Rule": row.rule,
            "Wins": str(row.wins),
            "Losses": str(row.losses),
            "Ties": str(row.ties),
            "Not testable": str(row.untested or ""),
            "Won in": row.wins_in,
            "Lost in": row.losses_in,
        }
        for row in counts.itertuples()
    )
    caption = (
        "Counts of settings, by test ECE. The seed t-test is the paper's, and ignores the test "
        "set's sampling error. A robust winner needs a bootstrap interval that excludes 0 and a "
        "loser above its noise floor's 97.5th percentile. A test that could not be run, such as a "
        "t-test on seeds that all gave the same probe, is counted apart from the ties."
    )
    return PaperTable.of("probing_table2", "Probing Table 2: paired tests", caption, counts, frame)


def _tests_table(tests: pd.DataFrame) -> PaperTable:
    tests = where(tests, chosen_on="test")[
        [
            *["setting", "comparison", "a", "b", "difference", "ci_low", "ci_high", "p_t"],
            *["p_wilcoxon", "wins", "ties", "losses", "seed_verdict", "robust_verdict", "note"],
        ]
    ]
    frame = pd.DataFrame(
        {
            "Setting": row.setting,
            "Comparison": COMPARISONS[row.comparison],
            "Δ ECE": f"{signed(row.difference)} [{signed(row.ci_low)}, {signed(row.ci_high)}]",
            "p (t)": _p_value(row.p_t),
            "p (Wilcoxon)": _p_value(row.p_wilcoxon),
            "Seeds W/T/L": f"{row.wins:.0f}/{row.ties:.0f}/{row.losses:.0f}",
            "Seed t-test": row.seed_verdict,
            "Robust": row.robust_verdict,
            # The caption has Wilcoxon's bound, which would otherwise be on every row.
            "Note": "; ".join(note for note in row.note.split("; ") if "Wilcoxon" not in note),
        }
        for row in tests.itertuples()
    )
    caption = (
        "The tests behind Table 2, for the choices made on test. Differences are in points, with "
        "their bootstrap interval, and p-values are not adjusted. With five seeds Wilcoxon's "
        "p-value cannot go below 0.0625, and with fewer its least value is higher."
    )
    title = "Probing Table 2, setting by setting"
    return PaperTable.of("probing_table2_settings", title, caption, tests, frame)


def _p_value(p: float) -> str:
    return "" if pd.isna(p) else f"{p:.3g}"
