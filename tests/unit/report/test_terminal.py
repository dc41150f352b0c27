from dataclasses import replace

import pandas as pd
import pytest

from frozencal.registry import Method, built_in_methods
from frozencal.report.comparisons import controls
from frozencal.report.terminal import closing_summary
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER, probes, prompts, publish, words

pytestmark = IN_ONE_WORKER

DRIFT = "{} 2L, seed {}: validation ECE was 2.85% in the sweep and is 2.33% after retraining again."
BEHIND = "The probe was still improving at its last epoch. Raise probing.epochs."


def test_every_warning_is_said_in_words_and_repeats_only_once(one):
    messages = [*(DRIFT.format(*each) for each in [("v1", 1), ("cmp", 2), ("mdfl", 3)]), BEHIND]
    warnings = pd.DataFrame({"study": one.contents.studies[0].entry.id, "message": messages})
    warnings["code"] = [*["retraining_differs"] * 3, "still_improving"]
    tables = {**one.contents.tables, "warnings": warnings}
    text = " ".join(closing_summary(replace(one.contents, tables=tables)).split())
    assert f"Warning, {AWKWARD}: Copies of {AWKWARD} are in train and test." in text
    assert "V1 (two layers), seed 1: validation ECE" in text
    assert "after retraining again. (2 more like this" in text
    assert BEHIND in text
    page = words(one.page(tables=tables), "warnings")
    assert all(message.split("2L")[-1] in page for message in messages)


def test_warnings_and_notes_call_methods_by_their_titles(one):
    (study,) = one.contents.studies
    said = study.with_titles(f"Slow: ce 1L, ce_ts 2L, {AWKWARD} 1L, dual_focal 2L. Trace 1Ls.")
    assert said == (
        "Slow: Cross-entropy (last layer), Cross-entropy + temperature scaling (two layers), "
        f"{AWKWARD} (last layer), Dual focal loss (two layers). Trace 1Ls."
    )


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
    known = built_in_methods("probing") | {"solved": Method("solved", "Solved", role="converged")}
    studies = [
        probes(tmp_path, methods=["ce", "bcalerr", "solved"], conditioning=each, known=known)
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
