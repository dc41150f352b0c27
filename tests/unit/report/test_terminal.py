from dataclasses import replace

import pandas as pd
import pytest

from frozencal.findings import Finding, as_finding
from frozencal.probing.selection import read_selection, write_selection
from frozencal.registry import Method, built_in_methods
from frozencal.report.comparisons import controls
from frozencal.report.terminal import closing_summary
from frozencal.report.warning_groups import with_titles
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER, probes, prompts, publish, words

pytestmark = IN_ONE_WORKER

DRIFT = "V1 (two layers), seed {}: validation ECE is off."
BEHIND = "The probe was still improving at its last epoch. Raise probing.epochs."
WITH_SOLVED = built_in_methods("probing") | {"solved": Method("solved", "Solved", role="converged")}


def test_every_warning_is_said_in_words_and_repeats_only_once(one):
    messages = [*map(DRIFT.format, [1, 2, 3]), BEHIND]
    warnings = pd.DataFrame({"study": one.contents.studies[0].entry.id, "message": messages})
    warnings = warnings.assign(code=[*["retraining_differs"] * 3, "still_improving"], aside=False)
    tables = {**one.contents.tables, "warnings": warnings}
    text = " ".join(closing_summary(replace(one.contents, tables=tables)).split())
    assert f"Warning, {AWKWARD}: Copies of {AWKWARD} are in train and test." in text
    assert f"{messages[0]} (2 more like this" in text
    assert BEHIND in text
    assert all(message in words(one.page(tables=tables), "warnings") for message in messages)


@pytest.mark.parametrize(
    ("finding", "said"),
    [
        (
            Finding("still_improving", probes=["ce 1L", "mine 2L"]),
            "Cross-entropy (last layer), mine (two layers).",
        ),
        (
            Finding("retraining_diverged", method="dual_focal", variant="2L", seed=1),
            "Dual focal loss (two layers), seed 1",
        ),
        (
            Finding(
                "ece_kept_inaccurate", probes=[{"name": "v1 1L", "accuracy": 0, "peak_accuracy": 1}]
            ),
            "V1 (last layer) (0.0% for 100.0%)",
        ),
        (Finding("text", text="A user's file ce 1L"), "A user's file ce 1L"),
    ],
)
def test_warnings_call_methods_by_their_titles(one, finding, said):
    assert said in str(with_titles(finding, one.contents.studies[0].entry))


@pytest.mark.parametrize(
    ("methods", "printed"),
    [(["ce", "solved"], False), (["ce", "v1", "solved"], True), (["ce"], True)],
)
def test_a_baseline_that_is_only_a_yardstick_stays_off_the_terminal(tmp_path, methods, printed):
    study = probes(tmp_path, methods=methods, known=WITH_SOLVED, seeds=[1])
    warnings = [Finding("still_improving", probes=["ce 1L"]), as_finding("Not about a method.")]
    path = study.files["selection"]
    write_selection(path, replace(read_selection(path), warnings=warnings))
    run = publish(tmp_path, [study])
    assert ("Still improving" in run.terminal) == printed
    assert ("Probes:" in run.terminal) == ("v1" in methods)
    assert "Not about a method." in run.terminal
    assert "Still improving" in words(run.page(), "warnings" if printed else "methods")
    assert list(run.csv("warnings").query("code == 'still_improving'")["aside"]) == [not printed]


def test_a_run_without_trouble_ends_in_one_screen_with_the_promise(one):
    clean = replace(one.contents, experiment=replace(one.contents.experiment, datasets={}))
    assert len(closing_summary(clean).splitlines()) < 20
    assert str(one.contents.models[0].choice.promise) in one.terminal


def test_lines_fit_and_a_name_cannot_move_the_cursor(five):
    choice, *_ = five.contents.recommendations.recommendations
    renamed = replace(choice, dataset="pets\x1b[2J\n" * 30)
    recommendations = replace(five.contents.recommendations, recommendations=[renamed])
    lines = closing_summary(replace(five.contents, recommendations=recommendations)).split("\n")
    assert all(len(line) <= 100 and line.isprintable() for line in [*lines, *five.lines])


def test_a_model_is_given_one_accuracy(one, paper):
    assert "means over seeds" not in one.terminal
    assert "means over seeds" in paper.lines[0]


def test_the_mean_over_held_out_domains_counts_each_equally(tmp_path):
    studies = [prompts(tmp_path, "leave_one_domain_out", "pacs", held_out=d) for d in ("a", "b")]
    run = publish(tmp_path, studies)
    means = 100 * run.csv("summary").query("method == 'coop'")[["accuracy", "ece"]].mean()
    expected = f"CoOp {means['accuracy']:.2f} {means['ece']:.2f}"
    assert (
        "pacs / tiny (miniature): leave one domain out Mean over 2 held-out domains" in run.terminal
    )
    assert expected in run.terminal
    assert expected in words(run.page(), "methods")


def test_base_and_new_classes_are_scored_apart(tmp_path):
    run = publish(tmp_path, [prompts(tmp_path, "base_to_new", "pets", trained_on="base")])
    coop = run.csv("summary").query("method == 'coop' and eval_set == 'test'")
    for classes, accuracy in coop.set_index("classes")["accuracy"].items():
        table = run.terminal.partition(f", {classes} classes ")[2].partition(" classes ")[0]
        assert f" {100 * accuracy:.2f} " in table
    assert set(coop["classes"]) == {"base", "new"}


def test_the_controls_follow_one_objective_through_each_conditioning(tmp_path):
    studies = [
        probes(tmp_path, methods=["ce", "bcalerr", "solved"], conditioning=each, known=WITH_SOLVED)
        for each in ("raw", "whiten")
    ]
    run = publish(tmp_path, studies)
    (control,) = controls(run.contents.studies)
    tests = run.csv("significance").query(
        "comparison == 'vs_baseline' and metric == 'ece' and method_a == 'bcalerr'"
    )
    converged = run.csv("summary").query("method == 'solved_ts'").sort_values("val_nll")
    for test, features in zip(tests.itertuples(), ["raw", "whitened"], strict=True):
        gain, low, high = (-100 * x for x in (test.difference, test.ci_high, test.ci_low))
        assert f"{gain:+.2f} ({low:+.2f} to {high:+.2f}) on {features} features" in control.answer
        gap = converged[converged["study"] == test.study]["ece"].iloc[0] - test.mean_a
        assert f"{100 * gap:+.2f} on {features} features" in control.answer
    assert len(control.table.frame) == 2
    assert control.answer in run.terminal
    assert control.answer in words(run.page(), "methods")


@pytest.mark.parametrize("name", ["one", "five"])
def test_no_controls_without_several_conditionings(name, request):
    assert not list(controls(request.getfixturevalue(name).contents.studies))
