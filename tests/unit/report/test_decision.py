"""The opening of the page and the end of the terminal summary, held to the tables."""

import re
import shlex
from dataclasses import replace

import pytest

from frozencal.model.audit import Audit, SetScores, Suspect
from frozencal.model.promise import Catch
from frozencal.model.recommendation import Baseline, NoModel, Recommendations
from frozencal.model.rules import DAMAGED
from frozencal.report.decision import decide
from frozencal.report.model_details import audit_summary, model_details
from frozencal.report.page import render_page
from frozencal.report.terminal import closing_summary
from frozencal.sentences import share
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER, prompts, publish, words
from tests.warned import codes, fields_of

pytestmark = IN_ONE_WORKER

RUNS = ["one", "five", "missed", "shifted", "many_classes", "paper", "domains"]


def opening(run):
    return words(run.page(), "decision")


def changed(run, **changes):
    """The decision on a run's model, with some fields of its recommendation replaced."""
    (model,) = run.contents.models
    return decide(replace(model, choice=replace(model.choice, **changes)))


@pytest.mark.parametrize("name", RUNS)
def test_the_counts_are_those_of_the_tables(name, request):
    run = request.getfixturevalue(name)
    images, page = run.csv("images"), opening(run)
    tests = run.csv("decisions").query("eval_set == 'test' and answered > 0")
    assert len(tests)
    for test in tests.itertuples():
        own = images[images["study"] == test.study]
        right, answered = own["label"] == own["predicted"], ~own["abstain"]
        errors = test.error, test.error_low, test.error_high
        for expected in (
            f"{answered.sum()} of {len(own)}",
            f"{(answered & ~right).sum()} of {answered.sum()}",
            f"{right.sum()} of {len(own)}",
            "{}, 95% interval {} to {}".format(*map(share, errors)),
            f"at most {test.target_error:.0%} wrong answers",
            f"/models/{test.dataset}",
        ):
            assert expected in page
            assert expected in run.terminal


@pytest.mark.parametrize("name", RUNS)
def test_the_target_is_called_met_only_where_the_table_says_so(name, request):
    run = request.getfixturevalue(name)
    tests = run.csv("decisions").query("eval_set == 'test'")
    met = list(tests["error"] <= tests["target_error"])
    said = re.findall(r"wrong answers was (?:probably )?(met|missed|not met)", run.terminal)
    assert [each == "met" for each in said] == met
    assert [decide(model).tone != "bad" for model in run.contents.models] == met


def test_a_met_target_opens_the_page_without_cautions(one):
    assert opening(one).startswith("The target of at most 20% wrong answers was met")
    assert "!" not in one.terminal


def test_a_target_that_is_only_probably_met_says_how_bad_it_could_be(one):
    test = one.contents.models[0].choice.assessments["test"]
    (caution,) = changed(one, target_error=(test.error + test.error_high) / 2).cautions
    assert f"cannot rule out an error of {test.error_high:.1%}" in str(caution)


def test_the_recommendation_is_squared_with_the_comparison_of_methods(one):
    for text in (words(one.page(), "methods"), one.terminal):
        assert "so it need not be a winner" in text
    assert "winner in them" not in one.page(recommendations=Recommendations([]))


def test_a_command_is_offered_only_where_it_can_run(one):
    (model,) = one.contents.models
    assert shlex.split(model.predict_command) == ["frozencal", "predict", model.folder, "IMAGES"]
    assert model.predict_command in words(one.page(), "models")
    of_features = replace(model.choice, backbone="precomputed", target_error=0.001)
    assert "frozencal" not in words(
        one.page(recommendations=Recommendations([of_features])).replace("frozencal report", "")
    )


def test_a_missed_target_is_the_first_sentence(missed):
    (error,) = missed.csv("decisions")["error"]
    assert opening(missed).startswith("The target of at most 10% wrong answers was missed")
    assert f"are wrong ({error:.1%}), which is over the target of 10%" in missed.terminal
    assert "The test set did not bear this out." in words(missed.page(), "models")


def test_a_fall_under_shift_is_in_the_opening(shifted):
    sets = shifted.csv("decisions").set_index("eval_set")
    worst = sets.loc["noise-4"]
    assert sets["error"]["test"] <= 0.1 < worst["error"]
    for text in (opening(shifted), shifted.terminal):
        assert "It was missed on shifted images." in text
        assert f"from {sets['accuracy']['test']:.1%} to {worst['accuracy']:.1%} on the" in text
        assert f"On noise-4, {worst['wrong']} of {worst['answered']} answers are wrong" in text
    assert decide(shifted.contents.models[0]).tone == "unsure"


def test_five_datasets_get_a_row_each_and_their_own_cautions(five):
    rows = re.findall(r'<td><a href="#model-\d">(.*?)</a>', five.page())
    assert rows == ["pets", "flowers", "lesions", "beetles", "digits (prompts, miniature)"]
    assert re.search(r"lesions: \d+ of \d+ answers are wrong", opening(five))
    assert "beetles: The model abstains on every image" in opening(five)


def test_a_model_that_always_abstains_is_not_advertised_by_its_accuracy(five):
    (accuracy,) = five.csv("decisions").query("dataset == 'beetles'")["accuracy"]
    only = Recommendations([five.contents.recommendations.recommendations[3]])
    page = words(five.page(recommendations=only), "decision")
    assert page.startswith("The model answers no test image")
    assert share(accuracy) not in page
    assert f"{round(15 * accuracy)} of 15" not in page
    assert five.terminal.count("abstains on every image") == 1


@pytest.mark.parametrize(
    ("ece", "theirs", "warned"), [(0.09, 0.02, True), (0.03, 0.02, False), (0.09, 0.1, False)]
)
def test_worse_calibration_than_the_baseline_is_never_hidden(one, ece, theirs, warned):
    (model,) = one.contents.models
    other = next(c for c in model.study["summary"]["candidate"] if c != model.choice.candidate)
    decision = changed(
        one,
        test={**model.choice.test, "ece": ece, "ece_floor_high": 0.04},
        baseline=Baseline(other, "", {"ece": 0.05}, as_model={"ece": theirs}),
    )
    assert f"off by {100 * ece:.2f} points" in decision.calibration
    assert f"is off by {100 * theirs:.2f} points." in decision.calibration
    assert ("worse_calibrated" in codes(decision.cautions)) == warned


def test_accuracy_that_hides_rare_classes_is_qualified(one):
    scores = {**one.contents.models[0].choice.test, "accuracy": 0.99, "balanced_accuracy": 0.5}
    assert fields_of(changed(one, test=scores).cautions, "rare_classes")["balanced_accuracy"] == 0.5


def test_a_reviewers_page_opens_with_the_claims(paper):
    page, verdicts = paper.page(), paper.csv("claims")["verdict"]
    assert re.findall(r'<section id="(\w+)">', page)[:2] == ["claims", "decision"]
    (tally,) = re.findall(r"Of 7 published claims: (.*?)\.", words(page, "claims"))
    counts = dict(part.split(" ", 1)[::-1] for part in tally.split(", "))
    assert counts == verdicts.value_counts().astype(str).to_dict()
    assert "not run" in counts
    assert "its host is gone" in words(page, "claims")
    assert paper.terminal.endswith(f"{tally}.")
    assert "Not run (1): cifar10/clip_b16" in paper.terminal


def test_the_papers_tables_are_shown_only_where_a_paper_is_asked_for(one, paper):
    assert "Probing Table" in words(paper.page())
    assert "Probing Table" not in words(one.page())
    assert (one.folder / "tables/probing_table3.tex").exists()


def test_a_run_that_exports_no_model_says_so_and_why(one, tmp_path):
    none = Recommendations([], [NoModel("pets", "probing", "None beats chance.")])
    runs = {
        "None beats chance.": replace(one.contents, recommendations=none),
        "export: false": replace(
            one.contents, experiment=replace(one.contents.experiment, export=False)
        ),
        "leaves out classes": publish(
            tmp_path, [prompts(tmp_path, "base_to_new", trained_on="base")]
        ).contents,
        "Nothing was run": publish(tmp_path / "empty", []).contents,
    }
    for reason, contents in runs.items():
        page = words(render_page(contents, []), "decision")
        for text in (page, " ".join(closing_summary(contents).split())):
            assert "no model is exported" in text.lower()
            assert reason in text
            assert "/models/" not in text


def test_only_all_is_100_percent_and_only_none_is_0():
    shown = {0: "0%", 1e-5: "<0.1%", 0.001: "0.1%", 0.5: "50.0%", 0.99999: ">99.9%", 1: "100%"}
    assert {each: share(each) for each in shown} == shown


@pytest.mark.parametrize(("lost", "tone"), [(1, "good"), (9, "bad")])
def test_a_catch_stands_in_the_verdict(one, lost, tone):
    test = one.contents.models[0].choice.assessments["test"]
    catch = Catch(name="dress", label=0, share=0.98, asked=True, images=100, lost=lost)
    decision = changed(one, assessments={"test": replace(test, catches=(catch,))})
    assert decision.tone == tone
    assert f'{100 - lost} of 100 "dress"' in decision.verdict


def test_damaged_images_get_a_line_and_no_caution_while_the_model_holds_back(one):
    test = one.contents.models[0].choice.assessments["test"]
    damaged = replace(test, images=300, accuracy=0.6, answered=120, wrong=4)
    decision = changed(one, assessments={"test": test, DAMAGED: damaged})
    assert "120 of 300, and 4 of those wrongly" in decision.damaged
    assert decision.cautions == []


def test_the_verdict_names_the_domain_that_misses_the_target(domains):
    images = domains.csv("images")
    assert list(images["domain"][:2]) == [AWKWARD, "photo"]
    images = images.assign(
        answered=~images["abstain"], right=images["label"] == images["predicted"]
    )
    by_domain = images.assign(wrong=images["answered"] & ~images["right"]).groupby("domain")
    table = domains.csv("domains").set_index("domain")
    assert table["verdict"].to_dict() == {AWKWARD: "missed", "photo": "met"}
    for name, own in by_domain:
        size, answered, wrong = len(own), own["answered"].sum(), own["wrong"].sum()
        assert list(table.loc[name, ["images", "answered", "wrong"]]) == [size, answered, wrong]
        assert table["accuracy"][name] == pytest.approx(own["right"].mean())
        row = f"{size} {own['right'].mean():.1%} {share(answered / size)} {wrong} of {answered}"
        for text in (words(domains.page(), "models"), domains.terminal):
            assert f"{name} {table['verdict'][name]} {row}" in text
    decision = decide(domains.contents.models[0])
    assert decision.verdict.endswith(f"met on the test set. It was missed in the domain {AWKWARD}.")
    assert decision.tone == "unsure"
    assert (
        fields_of(decision.cautions, "target_missed_in_domain")["wrong"] == table["wrong"][AWKWARD]
    )


def with_error(run, error, low, high):
    test = run.contents.models[0].choice.assessments["test"]
    return replace(test, error=error, error_low=low, error_high=high)


def test_a_domain_that_is_over_by_chance_is_named_without_a_caution(one):
    decision = changed(
        one, domains={"a": with_error(one, 0.1, 0, 0.15), "b": with_error(one, 0.3, 0.1, 0.6)}
    )
    assert decision.verdict.endswith("It was probably missed in the domain b.")
    assert decision.cautions == []
    assert one.csv("domains").empty
    assert "domain" not in one.terminal + words(one.page(), "models")


def test_the_caution_counts_the_missed_sets_as_their_table_does(one):
    clear, unclear = with_error(one, 0.5, 0.4, 0.6), with_error(one, 0.3, 0.1, 0.6)
    test = one.contents.models[0].choice.assessments["test"]
    sets = {"test": test, "a": clear, "b": unclear, "c": test, DAMAGED: unclear}
    decision = changed(one, assessments=sets)
    assert "missed on 1 of 4 shifted sets, and probably on 2 more." in str(decision.cautions[0])
    shown = model_details(decision.model).shifted.frame["Target"][1:].value_counts()
    assert shown.to_dict() == {"missed": 1, "probably missed": 2, "met": 1}


def audit_with(doubts, images):
    doubt = Suspect(id="a", finding="label_doubt", label="cat", split="train", strength=1)
    test = SetScores(images=15, accuracy=0.9, ece=0, nll=0, answered=0, wrong_answers=0)
    findings = [doubt] * doubts
    return Audit(images=images, findings=findings, mistakes=[], test=test, test_without_copies=None)


@pytest.mark.parametrize(("doubts", "are_to_blame"), [(2, False), (10, True)])
def test_a_model_held_back_by_wrong_labels_is_not_sent_for_more_images(five, doubts, are_to_blame):
    silent, talkative = five.contents.models[3], five.contents.models[0]
    test = replace(talkative.choice.assessments["test"], share_answered=0.2)
    shy = replace(talkative, choice=replace(talkative.choice, assessments={"test": test}))
    for model in (silent, shy):
        said = " ".join(map(str, decide(replace(model, audit=audit_with(doubts, 100))).cautions))
        assert ("disagrees with 10.0% of all labels" in said) == are_to_blame
        assert (
            bool(
                re.search(r"more (held-out |training )?(labelled )?images[, ]+(if|or|would)", said)
            )
            != are_to_blame
        )


def test_counts_that_differ_from_the_datasets_say_why(one):
    (model,) = one.contents.models
    assert decide(model).scope == ""
    test = model.choice.assessments["test"]
    choice = replace(model.choice, assessments={"test": test, "domain:art": test})
    sizes = {"train": 422, "test": 476}
    part = replace(model, choice=choice, sizes=sizes, audit=audit_with(1, 429))
    assert "476 test images, 300 count here. The others are of domains" in decide(part).scope
    assert "the 429 of 898 images" in audit_summary(part)
