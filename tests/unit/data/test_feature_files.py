import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from frozencal.data import array_files
from frozencal.findings import Finding
from tests.unit.data.examples import built, features_of, refusal, survey
from tests.warned import fields_of

pytestmark = pytest.mark.usefixtures("workdir")

RANDOM = np.random.default_rng(0)
X, MID = RANDOM.normal(size=(60, 4)).astype(np.float16), RANDOM.normal(size=(60, 3))
Y = np.arange(60) % 2
ARRAYS = {"train_x": X[:40], "train_y": Y[:40], "test_x": X[40:], "test_y": Y[40:]}


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(array_files, "PIECE_ROWS", 16)


def manifest_of(arrays, **keys):
    np.savez_compressed("f.npz", **{name: a for name, a in arrays.items() if a is not None})
    return built(features="f.npz", **keys)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_each_set_holds_the_rows_that_its_ids_name(layout):
    ids = np.arange(60)
    more = {
        "train_mid": layout(MID[:40]),
        "test_mid": MID[40:],
        "train_id": ids[:40],
        "test_id": ids[40:],
    }
    assert manifest_of(ARRAYS | more, limit=45).made_splits == ["val"]
    found = survey({"features": "f.npz", "limit": 45})
    assert (found.sizes, found.width) == ({"train": 27, "val": 3, "test": 15}, 7)
    for split, size in {"train": 27, "val": 3, "test": 15}.items():
        features = features_of(split)
        rows = [int(name.split("/")[1]) for name in features.examples.ids]
        assert len(rows) == size
        assert all((row >= 40) == (split == "test") for row in rows)
        np.testing.assert_array_equal(features.values, np.hstack([X, MID])[rows].astype("f4"))
        np.testing.assert_array_equal(features.examples.labels, Y[rows])
        assert features.final_width == 4
    for side in np.split(features_of("train", normalize=True).values, [4], axis=1):
        np.testing.assert_allclose(np.linalg.norm(side, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (np.array(["dog", "None"])[Y], None, ["dog", "None"]),
        (np.array([b"dog", b"cat"])[Y], ["dog", "cat"], ["dog", "cat"]),
        (Y[:, None].astype(float), ["dog", "cat", "unseen"], ["dog", "cat"]),
        (Y * 7 + 3, None, ["3", "10"]),
        (Y + 1, [1, 2, 3], ["1", "2"]),
        (Y + 1, ["0", "1", "10", "2"], ["1", "10"]),
        (Y, ["missile", "missile"], ["missile (0)", "missile (1)"]),
    ],
)
def test_labels_of_every_type(labels, classes, expected):
    manifest = manifest_of({"X": X, "y": labels, "classes": classes})
    assert [manifest.classes[label] for label in manifest.rows["label"]] == expected * 30
    assert manifest.made_splits == ["train", "val", "test"]


def test_other_spellings_empty_splits_and_groups():
    arrays = {"X_train": X[:40], "y_train": Y[:40], "Valid_X": X[40:], "valid_labels": Y[40:]}
    arrays |= {"test_x": X[:0], "test_y": Y[:0], "train_group": np.arange(40) // 4, "notes": [1]}
    manifest = manifest_of(arrays)
    assert manifest.made_splits == ["test"]
    assert (manifest.rows[:40].groupby("group")["split"].nunique() == 1).all()
    assert manifest.warnings == [Finding("arrays_unused", count=1, cases=["notes"])]
    assert not survey({"features": "f.npz"}).has_middle


def test_the_head_is_passed_on_unless_features_are_normalised():
    manifest_of(ARRAYS | {"head_weight": X[:3]})
    weight, bias = features_of("train").head
    np.testing.assert_array_equal(weight, X[:3])
    assert bias.tolist() == [0, 0, 0]
    normalised = features_of("train", normalize=True)
    assert normalised.head is None
    assert normalised.warnings[-1].code == "head_unused"


def test_rows_that_are_not_finite_stop_the_run_or_are_skipped():
    values = X[:40].astype(float)
    values[3, 0], values[20, 1] = np.nan, 1e300
    message = refusal(manifest_of, ARRAYS | {"train_x": values})
    assert "not finite (2)" in message
    assert "train/20" in message
    assert (
        fields_of(built(features="f.npz", unreadable="skip").warnings, "not_finite_skipped")[
            "count"
        ]
        == 2
    )
    expected = np.delete(X[:40], [3, 20], axis=0)
    np.testing.assert_array_equal(features_of("train", "val").values, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_y": None, "tset_y": Y[40:]}, 'test_y is missing (did you mean "tset_y"?)'),
        ({"train_x": None, "train_y": None}, "has no train_x"),
        ({"train_mid": MID[:40]}, "test_mid is missing"),
        ({"train_y": Y[:39]}, "train_y has shape (39,), but train_x has (40, 4)"),
        ({"test_x": MID[40:]}, "test_x has shape (20, 3), but train_x has (40, 4)"),
        ({"train_x": X[:40, :, None]}, "not (rows, features)"),
        ({"train_x": X[:40].astype(str)}, "not numbers"),
        ({"train_y": np.ones((40, 2))}, "multi-label"),
        ({"train_y": np.r_[np.nan, Y[1:40]]}, "train_y[0]"),
        ({"train_y": Y[:40] + 1, "classes": ["a", "b"]}, "Number them 0 to 1"),
        ({"X_train": X[:40]}, "X_train and train_x"),
        ({"head_weight": X[:2].T}, "head_weight has shape (4, 2)"),
        ({"head_weight": X[:3], "classes": ["a", "b"]}, "3 rows for 2 classes"),
        ({"head_weight": X[:2], "head_bias": [0, np.inf]}, "not finite"),
        ({"head_bias": [0, 0]}, "needs a head_weight"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(changes, message):
    assert message in refusal(manifest_of, ARRAYS | changes)


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["classes", "train_y", "train_x"])
def test_nothing_is_unpickled(name):
    assert name in refusal(manifest_of, ARRAYS | {name: np.array([LeavesATrace()] * 40)})
    assert not Path("unpickled").exists()


def test_a_file_that_is_cut_short_or_missing():
    np.savez("f.npz", **ARRAYS)
    Path("f.npz").write_bytes(Path("f.npz").read_bytes()[:700])
    assert "f.npz is not a whole .npz" in refusal(survey, {"features": "f.npz"})
    assert 'did you mean "f.npz"' in refusal(survey, {"features": "g.npz"})


def peak_bytes(**keys):
    tracemalloc.start()
    built(features="f.npz", **keys)
    features_of("train")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_stays_far_below_the_size_of_the_features():
    values = RANDOM.random((1000, 4000), np.float32)
    np.savez("f.npz", x=values, y=np.arange(1000) % 2)
    assert peak_bytes(find_relatives=False) < values.nbytes / 3
    # The search for relatives holds a sketch of each row, whatever its width.
    wide = peak_bytes()
    np.savez("f.npz", x=values[:, :1000], y=np.arange(1000) % 2)
    assert wide < 1.1 * peak_bytes()
