"""Features and predictions in every format, with their labels inside or beside them."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.special import softmax

from frozencal.data import tables
from frozencal.data.manifest import SPLITS
from frozencal.data.survey import kind_of
from frozencal.inputs import as_logits
from tests.unit.data.examples import built, features_of, listed, refusal

pytestmark = pytest.mark.usefixtures("workdir")

RANDOM = np.random.default_rng(0)
X = (RANDOM.integers(-120, 120, (60, 3)) / 32).astype(np.float32)  # exact in every format
Y = RANDOM.permutation(np.arange(60) % 3)
P = softmax(X.astype(float), axis=1)
NAMES = np.array(["ant", "bee", "cat"])
TABLE = pd.DataFrame(X).add_prefix("f").assign(label=Y)


def torch_save(make):
    import torch

    torch.save(make(torch, torch.from_numpy(X), torch.from_numpy(Y)), "f")


def npy(path, values):
    with open(path, "wb") as file:
        np.save(file, values)


def npz(**arrays):
    with open("f", "wb") as file:
        np.savez(file, **arrays)


WITH_LABELS = {
    "safetensors": lambda: save_file({"embeddings": X, "labels": Y}, "f"),
    "pt": lambda: torch_save(lambda torch, x, y: {"features": x, "labels": y.tolist(), "epoch": 3}),
    "pt pair": lambda: torch_save(lambda torch, x, y: (x.bfloat16(), y)),
    "pt view": lambda: torch_save(
        lambda t, x, y: {"x": t.cat([x, x], 1).T.contiguous().T[:, 3:], "y": y}
    ),
    "parquet": lambda: TABLE.assign(age=7, note="x").to_parquet("f"),
    "parquet lists": lambda: pd.DataFrame({"embedding": list(X), "label": Y}).to_parquet("f"),
    "csv": lambda: TABLE.to_csv("f"),
    "csv numbered": lambda: pd.DataFrame(X).assign(target=Y).to_csv("f", index=False),
    "csv from a spreadsheet": lambda: Path("f").write_text(
        "My features;;;\n\n" + TABLE.to_csv(sep=";", decimal=",", index=False), "utf-16"
    ),
    "json lines": lambda: pd.DataFrame({"x": list(X), "y": Y}).to_json(
        "f", orient="records", lines=True
    ),
    "one-hot labels": lambda: npz(x=X, y=np.eye(3)[Y]),
}
BARE = {
    "npy": lambda: npy("f", X),
    "pt": lambda: torch_save(lambda torch, x, y: x.half()),
    "npz": lambda: npz(arr_0=X),
    "text": lambda: np.savetxt("f", X),
    "csv": lambda: pd.DataFrame(X).to_csv("f", index=False),
}
LABEL_FILES = {
    "npy": lambda: npy("labels", Y),
    "text": lambda: np.savetxt("labels", Y),
    "csv": lambda: pd.DataFrame({"label": Y}).to_csv("labels"),
    "one column": lambda: pd.DataFrame({"species": Y}).to_csv("labels", index=False),
}


def assert_reads_x_and_y(**keys):
    built(features="f", **keys)
    features = features_of("train", "val", "test")
    np.testing.assert_array_equal(features.values, X)
    np.testing.assert_array_equal(features.examples.labels, Y)


@pytest.mark.parametrize("form", WITH_LABELS)
def test_features_with_their_labels(form):
    WITH_LABELS[form]()
    assert_reads_x_and_y()
    assert kind_of("f") == "features"


@pytest.mark.parametrize(("form", "labels"), [*zip(BARE, [*LABEL_FILES, "npy"], strict=True)])
def test_features_with_a_file_of_labels(form, labels):
    BARE[form](), LABEL_FILES[labels]()
    assert_reads_x_and_y(labels="labels")
    assert "name a file of labels under `labels`" in refusal(built, features="f")


def test_labels_are_matched_by_id_and_bring_their_splits_and_groups():
    ids = [f"{n:03}" for n in range(60)]
    TABLE.drop(columns="label").assign(id=ids).to_csv("f", index=False)
    splits = ["train"] * 40 + ["Test"] * 20
    labels = pd.DataFrame(
        {"id": ids, "kind": NAMES[Y], "split": splits, "patient": np.arange(60) // 2}
    )
    labels[::-1].to_csv("labels", index=False)
    keys = {"labels": "labels", "columns": {"label": "kind"}}
    assert_reads_x_and_y(**keys)
    rows = built(features="f", **keys).rows
    assert (rows.query("split == 'test'")["id"].tolist(), rows["group"].nunique()) == (ids[40:], 30)
    labels[1:].to_csv("labels", index=False)
    assert "lacks the ids 000" in refusal(built, features="f", **keys)


def test_other_arrays_change_no_id_or_split():
    npz(x=X, y=Y)
    expected = built(features="f").rows
    npz(x=X, y=Y, paths=NAMES[Y], split="all", patient=NAMES[Y].astype(object), targets=Y[:9])
    pd.testing.assert_frame_equal(built(features="f").rows, expected)


class LeavesATrace:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize(
    ("write", "told"),
    [
        (lambda: torch_save(lambda t, x, y: {"x": x, "y": LeavesATrace()}), "never unpickled"),
        (lambda: npy("f", np.array([LeavesATrace()])), "holds Python objects"),
        (lambda: Path("f").write_bytes(pickle.dumps(LeavesATrace())), "f is a pickle"),
        (lambda: Path("f").write_bytes(b"\x89HDF\r\n"), "f is an HDF5 file"),
        (lambda: Path("f").write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda: Path("f").write_text("f0,f1,y\n1.5,two,0\n1,2,1\n"), 'line 2: "two" is no plain'),
        (lambda: Path("f").write_text('f0,f1,y\n1.5,"1,200",0\n'), '"1,200" is no plain number'),
        (lambda: Path("f").write_text("f0,f1,y\n1.5,2,0\n1\n"), "line 3: 1 values"),
        (lambda: Path("f").touch(), "f has no rows"),
    ],
)
def test_a_refusal_says_what_the_file_is_and_runs_nothing(write, told):
    write()
    assert told in refusal(built, features="f")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("form", ["safetensors", "pt", "parquet"])
def test_a_file_that_is_cut_short(form):
    WITH_LABELS[form]()
    Path("f").write_bytes(Path("f").read_bytes()[:-200])
    assert "f is not a whole" in refusal(built, features="f")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_tables_of_features_have_the_limit_of_label_tables(monkeypatch, form):
    WITH_LABELS[form]()
    monkeypatch.setattr(tables, "MAX_ROWS", 10)
    assert "over the limit" in refusal(built, features="f")


def csv(**columns):
    pd.DataFrame(columns).to_csv("f", index=False)


PREDICTIONS = {
    "logits": lambda: npz(logits=X, y=Y),
    "two sets": lambda: npz(
        val_probabilities=P[:30], val_y=Y[:30], test_probs=P[30:], test_y=Y[30:]
    ),
    "test alone": lambda: npz(test_logits=X, test_y=Y, train_logits=X, train_y=Y),
    "unnamed": lambda: npz(predictions=P, ground_truth=Y),
    "text labels": lambda: npz(logits=X, labels=NAMES[Y]),
    "columns": lambda: csv(
        y_true=Y, pred=Y, confidence=P.max(1), **{f"prob_{n}": P[:, n] for n in range(3)}
    ),
    "named columns": lambda: csv(
        label=NAMES[Y], **{f"logit_{c}": X[:, n] for n, c in enumerate(NAMES)}
    ),
    "class columns": lambda: csv(label=NAMES[Y], age=Y + 40, **dict(zip(NAMES, P.T, strict=True))),
}


@pytest.mark.parametrize("form", PREDICTIONS)
def test_predictions_become_logits_whose_first_half_is_val(form):
    PREDICTIONS[form]()
    built(predictions="f")
    for split, rows in {"val": slice(30), "test": slice(30, None)}.items():
        found = features_of(split)
        np.testing.assert_allclose(softmax(found.values, axis=1), P[rows], rtol=1e-5)
        np.testing.assert_array_equal(found.examples.labels, Y[rows])


@pytest.mark.parametrize(
    ("write", "second"),
    [
        (lambda p, y: npz(probabilities=p, y=y), "1"),
        (lambda p, y: npz(logits=np.log(p / (1 - p))[:, None], y=y), "1"),
        (lambda p, y: csv(label=NAMES[1 - y], prob_ant=p), "ant"),
    ],
)
def test_two_classes_may_come_as_one_column(write, second):
    write(P[:, 0], Y % 2)
    assert built(predictions="f").classes[1] == second
    found = features_of("val", "test")
    np.testing.assert_allclose(softmax(found.values, axis=1)[:, 1], P[:, 0], rtol=1e-5)
    np.testing.assert_array_equal(found.examples.labels, Y % 2)


def test_the_values_never_decide_between_logits_and_probabilities():
    npz(outputs=X, y=Y)
    assert "`outputs: logits`" in refusal(built, predictions="f")
    npz(outputs=P, y=Y)
    assert "`outputs: probabilities`" in refusal(built, predictions="f", outputs="logits")
    npy("my_logits.npy", X), npy("labels", Y)
    assert built(predictions="my_logits.npy", labels="labels").warnings == []
    npz(predictions=Y, y=Y)
    assert "Predicted labels in place of scores" in refusal(built, predictions="f")


@pytest.mark.parametrize(
    "outputs", [{"probabilities": np.eye(3)[Y]}, {"logits": np.where(np.eye(3)[Y], 0, -np.inf)}]
)
def test_sure_predictions_are_finite_and_no_copies(outputs):
    npz(**outputs, y=Y)
    assert built(predictions="f").warnings == []
    values = features_of("val", "test").values
    assert np.isfinite(values).all()
    np.testing.assert_allclose(softmax(values, axis=1), np.eye(3)[Y], atol=1e-9)


def test_predictions_that_are_sorted_or_grouped_are_dealt_and_not_cut():
    npz(logits=X, y=np.sort(Y))
    rows = built(predictions="f").rows
    assert pd.crosstab(rows["label"], rows["split"]).to_numpy().tolist() == [[10, 10]] * 3
    npz(logits=X, y=Y, group=np.arange(60) % 20)
    assert (built(predictions="f").rows.groupby("group")["split"].nunique() == 1).all()


@pytest.mark.parametrize("labels", [[1, 0, 0, 1], ["b", "a", "a", "b"]])
def test_labels_as_pandas_saves_a_series_without_a_name(labels):
    np.save("x.npy", np.eye(4))
    pd.Series(labels).to_csv("y.csv")
    entries = listed({"features": "x.npy", "labels": "y.csv"}).entries
    assert [entry.label for entry in entries] == list(map(str, labels))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_names_of_the_features_reach_their_file(form):
    WITH_LABELS[form]()
    built(features="f")
    assert features_of("train").columns == ["f0", "f1", "f2"]
    BARE["text"](), LABEL_FILES["npy"]()
    built(features="f", labels="labels")
    assert features_of("train").columns == []


def test_a_table_of_features_has_the_headers_of_a_label_table():
    rows = np.arange(60)
    TABLE.assign(is_test=(rows >= 40) * 1, patient_no=rows // 2).to_csv("f")
    found = built(features="f").rows
    assert found.query("split == 'test'")["row"].tolist() == [*range(40, 60)]
    assert found["group"].nunique() == 30
    assert features_of("test").values.shape == (20, 3)


def test_predictions_that_are_not_finite_stop_the_run_or_are_skipped():
    npz(probabilities=np.where(np.arange(60)[:, None] == 7, np.nan, P), y=Y)
    assert "not finite (1)" in refusal(built, predictions="f")
    built(predictions="f", unreadable="skip")
    found = softmax(features_of("val", "test").values, axis=1)
    np.testing.assert_allclose(found, np.delete(P, 7, axis=0), rtol=1e-5)


def sure_logits(labels, classes):
    random = np.random.default_rng(0)
    return random.normal(size=(len(labels), classes)) + 4 * np.eye(classes)[labels]


@pytest.mark.parametrize(
    "order",
    [sorted(map(str, range(12))), ["10", *map(str, range(1, 10))], ["dog", "cat", "ant"]],
    ids=["as text", "10 means 0", "words"],
)
def test_columns_in_another_order_than_the_classes_stop_until_it_is_listed(order):
    columns = np.arange(300) % len(order)
    labels = np.array(order)[columns]
    npz(logits=sure_logits(columns, len(order)), y=labels.astype(int) if "1" in order else labels)
    told = refusal(built, predictions="f")
    assert "not in the order of the classes" in told
    assert "`classes: [" in told
    assert built(predictions="f", classes=order).classes == order
    found = features_of("val", "test")
    assert (found.values.argmax(axis=1) == found.examples.labels).mean() > 0.9


@pytest.mark.parametrize("header", ["LOGIT_{}", "logit {}", "{}"])
def test_columns_name_their_classes_in_any_spelling(header):
    labels = np.array(["sea lion", "cat", "Ant"])
    names = (header.format(name) for name in ["SEA_LION", "CAT", "ant"])
    csv(label=labels[Y], age=Y + 7, **dict(zip(names, sure_logits(Y, 3).T, strict=True)))
    assert built(predictions="f", outputs="logits").classes == labels.tolist()
    np.testing.assert_array_equal(features_of("val", "test").examples.labels, Y)


def test_predictions_without_a_label_are_left_out():
    npz(logits=X, y=np.where(np.arange(60) < 6, -1, Y))
    assert built(predictions="f").rows["row"].tolist() == [*range(6, 60)]


def test_the_true_label_is_preferred_to_a_predicted_one():
    csv(label=P.argmax(axis=1), y_true=Y, **{f"prob_{n}": P[:, n] for n in range(3)})
    np.testing.assert_array_equal(built(predictions="f").rows["label"], Y)


def test_numbered_splits_and_bookkeeping_columns_in_a_table_of_features():
    rows = np.arange(60)
    csv(length=X[:, 0], width=X[:, 1], case_id=rows, fold=rows % 5, split=rows // 20, y=Y)
    assert built(features="f").rows["split"].tolist() == np.repeat(SPLITS, 20).tolist()
    assert features_of("train").columns == ["length", "width"]


def test_vote_shares_with_zeros_score_as_they_do_in_memory():
    votes = np.random.default_rng(0).multinomial(5, P) / 5
    npz(probabilities=votes, y=Y)
    built(predictions="f")
    expected = as_logits(votes, "probabilities")
    assert (votes == 0).any()
    np.testing.assert_allclose(features_of("val", "test").values, expected, rtol=1e-6)


def test_a_list_of_classes_never_renames_columns_that_have_their_names():
    csv(label=NAMES[Y], **{f"logit_{c}": X[:, n] for n, c in enumerate(NAMES)})
    assert built(predictions="f", classes=["cat", "ant", "bee"]).classes == NAMES.tolist()


def test_a_column_that_is_no_label_is_a_class_only_if_the_values_or_the_user_say_so():
    csv(label=NAMES[Y], loss=P[:, 0] + 1, **dict(zip(NAMES, P.T, strict=True)))
    assert built(predictions="f").classes == NAMES.tolist()
    csv(label=NAMES[Y % 2], **dict(zip(NAMES, P.T, strict=True)))
    assert built(predictions="f").classes == NAMES.tolist()
    csv(label=NAMES[Y], loss=P[:, 0], **dict(zip(NAMES, X.T, strict=True)))
    assert "no row has the label loss" in refusal(built, predictions="f", outputs="logits")
    keys = {"outputs": "logits", "classes": NAMES.tolist()}
    assert built(predictions="f", **keys).classes == NAMES.tolist()
