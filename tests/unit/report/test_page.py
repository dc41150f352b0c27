import base64
import io
import re
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image

from frozencal.model.audit import Audit, SetScores, Suspect
from frozencal.report.model_details import model_details
from frozencal.report.tables import read_tables
from frozencal.sentences import share
from tests.unit.report.runs import AWKWARD, IN_ONE_WORKER, words

pytestmark = IN_ONE_WORKER


def test_the_page_says_what_the_experiment_says(one):
    (model,), text = one.contents.models, words(one.page())
    for expected in (model.choice.reason, one.contents.experiment.note, "c0ffee"):
        assert expected in text
    assert not re.search(r"\b(nan|None|NaN)\b", text)


def test_users_text_never_becomes_markup(one):
    assert "<b>50" not in one.page()
    assert one.page().count("<script>") == 1


def test_the_parquet_tables_hold_what_the_csv_files_hold(one):
    for name, typed in read_tables(one.folder / "tables", ["images", "confusion"]).items():
        pd.testing.assert_frame_equal(typed, one.csv(name), check_dtype=False)
        assert {"007", "NA"} < set(typed["predicted"])


def test_methods_go_by_their_titles_and_are_explained(paper):
    page = paper.page()
    assert not re.search(r"ce_ts|\b[12]L\b", words(page, "decision") + paper.terminal)
    summary = paper.contents.studies[0].entry.method("bcalerr").summary
    assert f"BCalErr {summary}" in words(page, "terms")


def test_the_confusion_matrix_has_true_classes_as_rows(one):
    counts = one.csv("confusion").set_index(["true", "predicted"])["count"]
    classes = [AWKWARD, "007", "NA"]
    rows = [[counts.get((true, said), "·") for said in classes] for true in classes]
    assert rows != list(map(list, zip(*rows, strict=True)))
    expected = " ".join(" ".join(map(str, [c, *row])) for c, row in zip(classes, rows, strict=True))
    assert expected in words(one.page())


@pytest.mark.parametrize(("name", "dataset"), [("many_classes", "pets"), ("five", "beetles")])
def test_the_worst_class_is_first_even_where_nothing_is_answered(name, dataset, request):
    run = request.getfixturevalue(name)
    (model,) = (each for each in run.contents.models if each.choice.dataset == dataset)
    images = run.csv("images").query("dataset == @dataset")
    mistakes = images["label"] != images["predicted"]
    counts = pd.DataFrame({"wrong": mistakes & ~images["abstain"], "mistakes": mistakes})
    counts = counts.groupby(images["label"]).sum()
    shown = [tuple(counts.loc[name]) for name in model_details(model).tables[0].frame["Class"]]
    assert shown == sorted(shown, reverse=True)
    assert shown[0] > shown[-1]


def test_200_classes_make_a_small_page_with_no_matrix(many_classes):
    page = many_classes.page()
    assert "Commonest confusions" in words(page)
    assert "none is called better" in words(page)
    assert len(page) < 150_000


def test_label_sets_and_every_shifted_set_are_reported(shifted):
    text, sets = words(shifted.page(), "models"), shifted.csv("decisions")
    assert f"the true class for {sets['set_coverage'][0]:.1%} of images" in text
    for each in sets.itertuples():
        counts = f"{each.images} {each.accuracy:.1%} {share(each.share_answered)} {each.wrong} of"
        assert re.search(f"{each.eval_set} [a-z ]+ {counts} {each.answered} {each.error:.1%}", text)


def test_the_gallery_holds_the_most_confident_mistakes_with_pictures_only_if_given(one):
    mistakes = one.csv("images").query("label != predicted").nlargest(12, "confidence")
    thumbnails = {name: jpeg(shade) for shade, name in enumerate(mistakes["id"])}
    page = one.page(thumbnails={one.contents.studies[0].entry.id: thumbnails})
    gallery = page.split('<ul class="gallery">')[1].split("</ul>")[0]
    assert re.findall("<code>(.*?)</code>", gallery.replace("<wbr>", "")) == list(mistakes["id"])
    assert list(map(base64.b64decode, re.findall('base64,(.*?)"', gallery))) == [
        *thumbnails.values()
    ]
    assert "image/jpeg" not in one.page()
    assert "The most confident mistakes" in one.page()


def jpeg(shade):
    file = io.BytesIO()
    Image.new("L", (8, 8), 20 * shade).save(file, "JPEG")
    return file.getvalue()


def test_near_copies_that_flatter_the_test_set_are_in_the_opening(one):
    test = SetScores(images=300, accuracy=0.9, ece=0, nll=0, answered=300, wrong_answers=30)
    found = {"label": "007", "split": "test", "strength": 1}
    audit = Audit(
        images=900,
        findings=[
            Suspect(id="a.png", finding="label_doubt", other=AWKWARD, **found),
            Suspect(id="b.png", finding="near_copy", other="c.png", other_split="train", **found),
        ],
        mistakes=[],
        test=test,
        test_without_copies=replace(test, images=100, accuracy=0.7, answered=100),
    )
    study = one.contents.studies[0].entry.id
    page = one.page(audits={study: audit}, thumbnails={study: {"b.png": jpeg(0), "c.png": jpeg(9)}})
    assert (
        "200 test images may have a near copy in another split. Without them, accuracy goes from "
        "90.0% to 70.0%, and 30 of 100 answers are wrong, which is over the target."
    ) in words(page, "decision")
    assert "1 label that the model disagrees with, 1 possible near copy across" in words(page)
    assert f"Label: 007 Looks like: {AWKWARD} In test a.png" in words(page)
    assert page.count("image/jpeg") == 2
    all_copies = {study: replace(audit, test_without_copies=None)}
    assert "Every test image may have a near copy" in words(one.page(audits=all_copies), "decision")


@pytest.mark.parametrize(
    ("images", "accuracy", "opens"), [(298, 0.899, False), (280, 0.9, True), (295, 0.88, True)]
)
def test_near_copies_that_change_nothing_stay_in_the_audit(one, images, accuracy, opens):
    test = SetScores(images=300, accuracy=0.9, ece=0, nll=0, answered=250, wrong_answers=10)
    clean = replace(test, images=images, accuracy=accuracy)
    audit = Audit(images=900, findings=[], mistakes=[], test=test, test_without_copies=clean)
    page = one.page(audits={one.contents.studies[0].entry.id: audit})
    change = "stays at" if accuracy == 0.9 else "goes from 90.0% to"
    assert f"Without them, accuracy {change} {accuracy:.1%}" in words(page, "models")
    assert ("near copy" in words(page, "decision")) == opens


def test_the_gallery_says_why_a_confident_mistake_was_not_answered(one):
    images = one.contents.tables["images"].assign(abstain=True, unfamiliar=True)
    assert "Abstained: unfamiliar" in one.page(tables={**one.contents.tables, "images": images})
    assert "Abstained: unfamiliar" not in one.page()


def test_a_miniature_is_labelled_in_every_heading(five):
    study = five.page().split('id="study-5"')[1].split("</section>")[0]
    headings = re.findall("<summary>(.*?)</summary>", study)
    assert len(headings) > 2
    assert all("miniature" in heading for heading in headings)
    assert "Prompts (miniature):" in five.terminal


def test_a_users_own_predictions_have_no_backbone_and_no_training(own_predictions):
    run = own_predictions
    for text in (run.terminal, words(run.page(), "decision") + words(run.page(), "methods")):
        assert "Your model" in text
        assert "Your predictions:" in text
        assert not re.search("on predictions|/ predictions|[Pp]robe|layer|backbone|seeds", text)


def test_studies_whose_runs_all_failed_say_so(one):
    empty = {name: rows[:0] for name, rows in one.contents.tables.items()}
    none = replace(one.contents.recommendations, recommendations=[])
    assert "No run gave a usable model" in words(one.page(tables=empty, recommendations=none))
