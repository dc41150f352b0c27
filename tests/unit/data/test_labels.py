"""Labels that are no class: tags, marks for a missing label, and measurements."""

from pathlib import Path

import numpy as np
import pytest

from frozencal.config.schema import Dataset
from frozencal.data.reading import list_labelled
from tests.unit.data.examples import listed, refusal, write_folders, write_image
from tests.warned import fields_of

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture(params=["table", "features"])
def read(request):
    def read(labels, **keys):
        if request.param == "features":
            np.savez("t.npz", x=np.eye(len(labels)), y=labels)
        else:
            for number in range(len(labels)):
                write_image(f"{number:02}.png")
            rows = (f'{number:02}.png,"{label}"\n' for number, label in enumerate(labels))
            Path("t.npz").write_text("path,label\n" + "".join(rows))
        listing = listed({request.param: "t.npz", **keys})
        listing.problems.stop_if_any()
        return listing

    return read


def labels_of(listing):
    return [entry.label for entry in listing.entries]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["shirt", "top", "shirt;top"], "multi-label"),
        (["C", "A|B"], "multi-label"),
        (["shirt", "top", "top, shirt"], "multi-label"),
        (["cat", "dog", "cat+dog"], "multi-label"),
        (["['a']", "['a', 'b']"], "multi-label"),
        (["3", "7", "3 7"], "multi-label"),
        (["clear road", "clear road water", "haze road", "haze water", "clear water"], "multi-"),
        (["0", "1", "-1"], "`classes: ['0', '1']`"),
        (["cat", "dog", "NA"], "`classes: ['cat', 'dog']`"),
        (["1", "2", "unknown"], "no label"),
        (["0", "0.5", "1"], "fractions"),
    ],
)
def test_labels_that_may_be_no_class_stop_until_they_are_declared(read, labels, cause):
    told = refusal(read, labels)
    assert cause in told
    assert "`classes: all`" in told
    assert labels_of(read(labels, classes="all")) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ["-1", "1"],
        ["-2", "-1", "0", "1"],
        ["+", "-"],
        ["dog", "hot dog", "salt & pepper", "tench, Tinca tinca", "T-shirt/top"],
        ["none", "minor", "unknown"],
        [f"{colour} {fruit}" for colour in ("red", "green", "gold") for fruit in ("fig", "pear")],
        ["ski", "mask", "ski mask", *"abcdefghij"],
        ["v1.5", "2.5"],
    ],
)
def test_ordinary_classes_are_not_troubled(read, labels):
    listing = read(labels)
    assert (labels_of(listing), listing.problems.warnings) == (labels, [])


@pytest.mark.parametrize("mark", ["?", "???", "N/A", "nan", "Unlabeled"])
def test_rows_marked_as_unlabelled_are_left_out(read, mark):
    listing = read(["cat", mark, "dog"])
    assert listing.classes == labels_of(listing) == ["cat", "dog"]
    assert fields_of(listing.problems.warnings, "rows_without_class")["count"] == 1
    assert read(["cat", mark, "dog"], classes="all").classes == ["cat", "dog"]
    assert mark in read(["cat", mark, "dog"], classes=["cat", mark, "dog"]).classes


@pytest.mark.parametrize("mark", ["--", "n.a.", "T.B.D."])
def test_other_spellings_of_a_doubtful_mark_stop_too(read, mark):
    assert 'may mean "no label"' in refusal(read, ["cat", mark, "dog"])


def test_a_list_of_classes_gives_their_order_and_leaves_other_rows_out(read):
    listing = read(["Cat", "-1", "dog", "cat;dog", ""], classes=["dog", "Cat"])
    assert (listing.classes, labels_of(listing)) == (["dog", "Cat"], ["Cat", "dog"])
    assert fields_of(listing.problems.warnings, "rows_without_class")["count"] == 3


def test_a_slip_in_the_list_of_classes_stops(read):
    told = refusal(read, ["cat", "dog", "fox"], classes=["cat", "dgo", "fox"])
    assert '"dgo" (did you mean "dog"?)' in told


def test_spellings_of_one_label_are_merged(read):
    assert read(["cat", "Cat", "cat", "dog"]).classes == ["cat", "dog"]


def test_folders_may_be_named_by_any_number_but_not_by_tags():
    write_folders({"-1": 1, "0": 1, "0.5": 1})
    assert listed({"folder": "photos"}).problems.errors == {}
    write_folders({"a;b": 1})
    assert "multi-label" in refusal(list_labelled, "photos")
    assert "a;b" in list_labelled("photos", known_classes=["a;b"]).labels


@pytest.mark.parametrize(
    ("given", "read"), [([10, 1], ["10", "1"]), ("a, b", ["a", "b"]), ("all", "all")]
)
def test_the_key_takes_numbers_and_a_line_of_names(given, read):
    assert Dataset(folder=".", classes=given).source().classes == read


@pytest.mark.parametrize("given", [3, ["a"], ["a", "a"], True])
def test_the_key_refuses_what_lists_no_classes(given):
    with pytest.raises(ValueError, match="classes"):
        Dataset(folder=".", classes=given)
