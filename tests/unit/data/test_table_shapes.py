"""Label tables in other shapes, formats and encodings than a CSV with a label column."""

import json
from pathlib import Path

import pandas as pd
import pytest

from frozencal.data import tables
from frozencal.data.survey import kind_of
from tests.unit.data.examples import built, labelled_ids, listed, refusal, write_image

pytestmark = pytest.mark.usefixtures("workdir")

LABELS = {"im/p0.jpg": "MEL", "im/p 1.jpg": "NV", "im/p2.jpg": "BCC"}
OBJECTS = [{"file_name": path, "label": label} for path, label in LABELS.items()]


@pytest.fixture(autouse=True)
def _images(workdir):
    for path in LABELS:
        write_image(path)


def read(content, **keys):
    Path("t").write_bytes(content.encode() if isinstance(content, str) else content)
    listing = listed({"table": "t", **keys})
    listing.problems.stop_if_any()
    return {entry.id: entry.label for entry in listing.entries}


def lines(form):
    return "".join(form.format(*pair) + "\n" for pair in LABELS.items())


SHAPES = {
    "one-hot": "image,MEL,NV,BCC\np0,1,0,0\np 1,0,1,0\np2,0,0,1\n",
    "one-hot floats": "image,MEL,NV,BCC,UNK\np0,1.0,0.0,0,0\np 1,0.0,1.0,0.0,0.0\np2,0,0,1E+00,0\n",
    "one-hot and more": "Lesions\n;image;age;MEL;NV;BCC\n"
    "0;p0;61;TRUE;;\n1;p 1;40;;TRUE;\n2;p2;1;;;TRUE",
    "list": lines("{} {}"),
    "list with commas": "# made today\n" + lines("{},{}"),
    "list with tabs, label first": lines("{1}\t{0}"),
    "json lines": "\n".join(map(json.dumps, OBJECTS)) + "\n\n",
    "json list": json.dumps(OBJECTS, indent=1),
    "parquet": pd.DataFrame(OBJECTS).to_parquet(),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_labels_within_the_same_limits(monkeypatch, shape):
    assert read(SHAPES[shape]) == LABELS
    assert kind_of("t") == "table"
    for limit, value in {"MAX_BYTES": 20, "MAX_ROWS": 1}.items():
        with monkeypatch.context() as patch:
            patch.setattr(tables, limit, value)
            assert "over the limit" in refusal(read, SHAPES[shape])


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (
            "image,MEL,NV,BCC\np0,1,0,0\np2,0,1,1\n",
            "line 3: NV, BCC are all marked. This is a multi-label",
        ),
        ("image,MEL,NV\np0,1,0\np2,0,0\n", "Rows without a label"),
        ("image,MEL,NV\np0,1,0\np2,0,-1\np 1,0,1\n", "Rows without a label"),
        ("// exported\n" + SHAPES["json lines"], "line 1: this is not whole JSON"),
        (lines("{} 0 1"), "Start the table with a header"),
        ("scan,grade\n" + lines("{},{}"), "columns: {label: HEADER}"),
        (SHAPES["json lines"] + '{"file_name": "a', "line 5: this is not whole JSON"),
    ],
)
def test_an_unclear_shape_is_refused_with_its_cause(content, told):
    assert told in refusal(read, content)


TABLES = {
    "_classes.csv": lambda names: (
        "filename, cat, dog\n"
        + "".join(f"{name}, {1 - n % 2}, {n % 2}\n" for n, name in enumerate(names))
    ),
    "metadata.csv": lambda names: (
        "file_name,label\n"
        + "".join(f"{name},{['cat', 'dog'][n % 2]}\n" for n, name in enumerate(names))
    ),
    "metadata.jsonl": lambda names: "\n".join(
        json.dumps({"file_name": name, "label": ["cat", "dog"][n % 2]})
        for n, name in enumerate(names)
    ),
}


@pytest.mark.parametrize(
    ("table", "place"),
    [*((name, "{}/" + name) for name in TABLES), ("metadata.csv", "{}.csv")],
)
def test_a_table_for_each_split(table, place):
    folders, names = (
        {"train": "train", "val": "valid", "test": "test"},
        [f"{n}.png" for n in range(4)],
    )
    for folder in folders.values():
        for name in names:
            write_image(f"export/{folder}/{name}")
        Path("export", place.format(folder)).write_text(TABLES[table](names))
    Path("export/README.dataset.txt").write_text("An export")
    tables = {split: f"export/{place.format(folder)}" for split, folder in folders.items()}
    expected = {f"{f}/{n}.png": ["cat", "dog"][n % 2] for f in folders.values() for n in range(4)}
    for source in ({"folder": "export"}, {"table": tables}):
        manifest = built(**source)
        assert labelled_ids(manifest) == expected
        assert (
            manifest.rows["split"].map(folders) == manifest.rows["id"].str.split("/").str[0]
        ).all()


def test_an_id_that_fits_two_equal_files_is_one_image():
    write_image("part_2/p0.jpg", content="im/p0.jpg")
    assert read("image_id,dx\np0,a\np2,b\n") == {"im/p0.jpg": "a", "im/p2.jpg": "b"}


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["кошка", "собака"]),
        ("gbk", ["正常", "肺炎"]),
        ("cp1250", ["kočka", "labuť"]),
        ("mac-roman", ["Bär", "Löwe"]),
        ("cp1252", ["élève", "lièvre"]),
    ],
)
def test_a_legacy_encoding_stops_until_it_is_named(encoding, labels):
    table = "path,label\n" + "".join(f"{path},{labels[n % 2]}\n" for n, path in enumerate(LABELS))
    content = table.encode(encoding)
    assert all(fact in refusal(read, content) for fact in ["`encoding`", "cp1252", "cp1250"])
    assert "is not text in utf-8" in refusal(read, content, encoding="utf-8")
    assert set(read(content, encoding=encoding).values()) == set(labels)


def test_one_accent_far_down_a_long_table_is_read():
    notes = "".join(f"# note {number:060}\n" for number in range(5000))
    table = f"path,label\np0,a\n{notes}p2,é\n"
    assert read(table.encode())["im/p2.jpg"] == "é"
    assert "`encoding`" in refusal(read, table.encode("cp1252"))


def test_a_long_table_is_told_by_its_start_and_a_box_is_no_feature():
    Path("t").write_text("path,label,x1,y1,x2,y2\n" + "é.jpg,a,0.1,0.2,0.3,0.4\n" * 20_000)
    assert kind_of("t") == "table"
    Path("t").write_text("path,label,f1,f2,f3,f4\n" + "é.jpg,a,0.1,0.2,0.3,0.4\n" * 20_000)
    assert kind_of("t") == "features"
