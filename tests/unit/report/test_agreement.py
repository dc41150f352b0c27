"""The card, the reason, the tables and the figures give one model one set of scores."""

import re
from dataclasses import replace

import numpy as np
import pytest

from frozencal.findings import Finding
from frozencal.report.comparisons import study_tables
from frozencal.report.contents import BASELINE, RECOMMENDED, Contents
from frozencal.report.decision import decide
from frozencal.report.figures import error_against_share
from frozencal.report.model_details import backbone_table, model_details
from frozencal.report.page import render_page
from frozencal.report.study_plots import accuracy_and_ece
from frozencal.report.terminal import closing_summary
from frozencal.report.warning_groups import warning_groups
from frozencal.sentences import share
from tests.simulated import tables_of_studies
from tests.unit.report.runs import IN_ONE_WORKER, words

pytestmark = IN_ONE_WORKER

RUNS = ["one", "five", "shifted", "caught", "own_predictions", "paper", "domains"]


def scores_table(model):
    return study_tables(model.study)[0].frame.set_index("Method")


def drawn_scores(study):
    """Each row's label, with the accuracy and ECE of each of its marks."""
    (drawing,) = accuracy_and_ece(study)
    left, right = drawing.figure.axes
    labels, marks = [label.get_text() for label in left.get_yticklabels()], []
    for accuracy, ece in zip(left.lines, right.lines, strict=True):
        rows = np.abs(accuracy.get_ydata()[:, None] - left.get_yticks()).argmin(axis=1)
        marks += zip(
            [labels[row] for row in rows], accuracy.get_xdata(), ece.get_xdata(), strict=True
        )
    return [(label, f"{accuracy:.2f}", f"{ece:.2f}") for label, accuracy, ece in marks]


@pytest.mark.parametrize("name", RUNS)
def test_the_card_the_table_and_the_figure_agree(name, request):
    run = request.getfixturevalue(name)
    tests = run.csv("decisions").query("eval_set == 'test'").set_index("study")
    for model in run.contents.models:
        card, table, test = decide(model), scores_table(model), tests.loc[model.choice.study]
        ours, *theirs = re.findall(r"off by ([\d.]+) points", card.calibration)
        names = [RECOMMENDED, BASELINE][: 1 + len(theirs)]
        assert ours == f"{100 * test['ece']:.2f}"
        assert list(table["ECE %"][names]) == [ours, *theirs]
        assert table["Accuracy %"][RECOMMENDED] == f"{100 * test['accuracy']:.2f}"
        drawn = drawn_scores(model.study)
        for each in names:
            assert [mark for mark in drawn if mark[0] == each] == [
                (each, table["Accuracy %"][each], table["ECE %"][each])
            ]
        assert len(drawn) == len(names) + len(model.study.finalists)
        if card.right:
            assert card.right.detail == share(test["accuracy"])
            assert_counts_agree(model, card)


def assert_counts_agree(model, card):
    (answered, size), (wrong, _) = (
        map(int, each.count.split(" of ")) for each in (card.answered, card.wrong)
    )
    dot = error_against_share(model).figure.axes[0].lines[2].get_xydata()[0]
    assert dot == pytest.approx([100 * answered / size, 100 * wrong / answered])
    details = model_details(model)
    classes = details.tables[0].frame
    sums = [
        classes[column].str.split(" of ", expand=True).astype(int).sum()
        for column in classes.columns[1:3]
    ]
    assert [*sums[0], sums[1][1]] == [wrong, answered, size]
    if len(sets := details.shifted.frame):
        assert list(sets.iloc[0][[sets.columns[2], "Wrong answers"]]) == [
            str(size),
            card.wrong.count,
        ]


def test_counts_of_cases_are_called_so_and_never_stand_among_scores_of_images(cases):
    (model,) = cases.contents.models
    card, (test,) = decide(model), cases.csv("decisions").itertuples()
    assert (test.images, len(cases.csv("images"))) == (150, 150)
    assert list(cases.csv("domains")["images"]) == [75, 75]
    assert_counts_agree(model, card)
    assert f"Answers {test.answered} of 150 test cases" in cases.terminal
    opening = words(cases.page(), "decision")
    assert f"Test cases answered {test.answered} of 150" in opening
    assert "300 test images make 150 cases" in opening
    assert "baseline" not in opening
    assert RECOMMENDED not in [
        *scores_table(model).index,
        *(m[0] for m in drawn_scores(model.study)),
    ]
    assert "These are of single images" in study_tables(model.study)[0].caption


@pytest.mark.parametrize("name", [*RUNS, "cases"])
def test_the_reason_is_borne_out_by_the_marked_rows(name, request):
    for model in request.getfixturevalue(name).contents.models:
        reason, table = model_details(model).reason, scores_table(model)
        table = table.drop([RECOMMENDED, BASELINE], errors="ignore")
        is_barred = table["Choice"].str.contains("could not compete")
        field, nll = table[~is_barred], table["Validation NLL"]
        assert f"could compete ({len(field)} of {len(table)})" in reason
        assert f"({field['Validation NLL'].iloc[0]}) has the lowest NLL" in reason
        (chosen,) = table.index[table["Choice"].str.contains("chosen")]
        assert model.title.startswith(chosen)
        assert f"({nll[chosen]})" in reason
        assert table["Choice"].str.contains("baseline").any()
        assert table["Could not compete, as"].astype(bool).equals(is_barred)
        assert ("barred from the choice" in reason) == (nll.iloc[0] != nll[~is_barred].iloc[0])


def test_a_calibrator_too_large_to_compete_says_so(domains):
    rows = domains.csv("summary")
    standings = rows.groupby("calibrator")["standing"].agg(set).to_dict()
    assert standings == {
        "": {"uncalibrated"},
        "dirichlet": {"too_many_weights"},
        "ts": {"chosen", "competed"},
    }


def test_the_backbones_are_shown_by_what_chose_among_them(domains, own_predictions):
    (model,) = domains.contents.models
    table = backbone_table(model, domains.contents).frame.set_index("Backbone")
    assert list(table["Outcome"]) == ["recommended", "higher NLL"]
    winner, promise = table.loc[model.choice.backbone], model.choice.promise
    assert winner["Answered"] == share(promise.answered / promise.images)
    assert winner["Accuracy"] == share(model.choice.validation["accuracy"])
    assert (
        "({}; pacs/{} is next with {})".format(
            table["NLL"].iloc[0], table.index[1], table["NLL"].iloc[1]
        )
        in model.choice.reason
    )
    costs = table[["Time an image", "Size"]].T.to_dict("list")
    assert costs == {"small": ["12.3 ms", "47 MB"], "large": ["", "1,200 MB"]}
    assert backbone_table(own_predictions.contents.models[0], own_predictions.contents).frame.empty


@pytest.mark.parametrize(
    ("code", "row"),
    [("runner_up", ["higher NLL", "", "0.900"]), ("lost_on_sample", ["lost on a sample", "", ""])],
)
def test_a_backbone_that_lost_a_race_has_a_row_and_is_no_warning(one, code, row):
    lost = Finding(code, backbone="slow", nll=0.9, leader="resnet50", leader_nll=0.5, images=200)
    ((name, facts),) = one.contents.experiment.datasets.items()
    datasets = {name: replace(facts, warnings=[lost])}
    experiment = replace(one.contents.experiment, datasets=datasets)
    tables = tables_of_studies(experiment.studies, experiment.settings, datasets)
    contents = Contents(experiment, tables.frames, tables.recommendations)
    table = backbone_table(contents.models[0], contents).frame.set_index("Backbone")
    assert list(table.index) == ["resnet50", "slow"]
    assert list(table.loc["slow", ["Outcome", "Answered", "NLL"]]) == row
    assert name not in [group.first.subject for group in warning_groups(contents)]
    for text in (words(render_page(contents, []), "models"), closing_summary(contents)):
        assert str(lost) in " ".join(text.split())
