"""Tables as datasets are published, whose headers do not say what their columns are."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from frozencal.data import tables
from frozencal.data.images import open_image
from frozencal.data.reading import list_labelled
from frozencal.data.survey import kind_of
from tests.unit.data.examples import built, labelled_ids, listed, refusal, survey, write_image

pytestmark = pytest.mark.usefixtures("workdir")

ROWS = [
    {"n": n, "stem": f"a{n}f", "y": n % 2, "word": ["cat", "photo"][n % 2], "s": n // 4}
    | {"split": ["TRAIN", "VALIDATION", "TEST"][n // 4], "other": int(n % 3 == 0)}
    for n in range(12)
]


@pytest.fixture(autouse=True)
def _images(workdir):
    for row in ROWS:
        write_image(f"im/{row['stem']}.png")


def write(header, form):
    Path("t").write_text(header + "\n" + "".join(form.format(**row) + "\n" for row in ROWS))


def read(header, form, **keys):
    write(header, form)
    assert kind_of("t") == "table"
    listing = listed({"table": "t", **keys})
    listing.problems.stop_if_any()
    return {entry.id: (entry.label, entry.split) for entry in listing.entries}


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("id_code,diagnosis", "{stem},{y}"),
        ("category_id,file_name,location", "{y},{stem}.png,{s}"),
        ("id,scan,label", "{n},im/{stem}.png,{y}"),
        ("Image,Id", "{stem}.png,{word}"),
        ("scan,kind", "{stem},{word}"),
        ("id,has_cactus", "{stem}.png,{y}"),
        ("", "{split},{stem}.png,{y}"),
        ("", "{split} im/{stem}.png {word}"),
        ("", "{word};{stem}"),
        ("img_id,img_filename,y,split,place", "{n},im/{stem}.png,{y},{s},{other}"),
    ],
)
def test_columns_are_told_by_their_values(header, form):
    has_splits = "split" in header + form
    assert read(header, form) == {
        f"im/{row['stem']}.png": (
            str(row["word" if "word" in form else "y"]),
            ["train", "val", "test"][row["s"]] if has_splits else "",
        )
        for row in ROWS
    }


def test_a_class_of_a_one_hot_table_may_be_called_as_a_role_is():
    Path("t").write_text("image,train,target,Y\na0f,1,0,0\na1f,0,1,0\na2f,0,0,1\n")
    listing = listed({"table": "t"})
    assert [entry.label for entry in listing.entries] == ["train", "target", "Y"]
    assert listing.problems.errors == {}


@pytest.mark.parametrize(
    ("header", "form", "told"),
    [
        ("path,x,y", "{stem},{n},{s}", "columns: {label: HEADER}"),
        ("path,caption", "{stem},photo {n}", "columns: {label: HEADER}"),
        ("path,label,split", "{stem},{y},{other}", "`resplit: true`"),
        ("", "{n} im/{stem}.png", "a list of images without classes"),
        ("", "im/{stem}.png", "a list of images without classes"),
    ],
)
def test_what_the_values_do_not_tell_stops(header, form, told):
    assert told in refusal(read, header, form)


def test_splits_that_are_made_anew_may_be_written_in_any_way():
    found = read("path,label,split", "{stem},{y},fold{n}", resplit=True)
    assert (len(found), {split for _, split in found.values()}) == (12, {""})


def test_two_columns_that_name_different_files_are_not_guessed_between():
    for row in ROWS:
        write_image(f"im/{row['n']}.png")
    told = refusal(read, "id,scan,label", "{n},{stem}.png,{y}")
    assert '"id" and "scan" could each be the path' in told


@pytest.mark.parametrize("indent", [None, 1])
def test_nested_json_is_named_and_a_plain_mapping_is_read(indent):
    coco = {"images": [{"id": 1, "file_name": "a0f.png"}], "annotations": [{"image_id": 1}]}
    Path("t").write_text(json.dumps(coco, indent=indent))
    assert "nested JSON (images, annotations)" in refusal(listed, {"table": "t"})
    Path("t").write_text(json.dumps({"a0f.png": "cat", "a1f.png": 7}, indent=indent))
    assert [entry.label for entry in listed({"table": "t"}).entries] == ["cat", "7"]


@pytest.mark.parametrize("shape", [(28, 28), (3, 32, 32), (32, 32, 3)])
@pytest.mark.parametrize("name", ["train_images", "train_x"])
def test_an_array_of_pixels_is_named(name, shape):
    np.savez("f.npz", **{name: np.zeros((4, *shape), np.uint8)}, train_labels=[0, 1, 0, 1])
    assert "as the pixels of images have" in refusal(listed, {"features": "f.npz"})


def test_a_list_of_images_beside_a_list_of_labels_is_named():
    write("", "{n} im/{stem}.png")
    Path("labels").write_text("".join(f"{row['n']} {row['y']}\n" for row in ROWS))
    assert "t is a list of images" in refusal(listed, {"features": "t", "labels": "labels"})


def hugging_face(path, rows, as_stored=lambda content, name: {"bytes": content, "path": name}):
    names = [f"im/{row['stem']}.png" for row in rows]
    images = [as_stored(Path(name).read_bytes(), name) for name in names]
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "photo"]}}
    table = pa.table({"image": images, "label": [row["y"] for row in rows]})
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata(described), path, row_group_size=5)


@pytest.mark.parametrize(
    "as_stored",
    [
        lambda content, name: {"bytes": content, "path": name},
        lambda content, name: {"bytes": content, "path": None},
        lambda content, name: {"bytes": content, "path": "../../same.png"},
        lambda content, name: {"bytes": None, "path": name},
        lambda content, name: content,
    ],
)
def test_parquet_may_hold_its_images(as_stored):
    hugging_face("t", ROWS, as_stored)
    before = set(Path().rglob("*"))
    assert kind_of("t") == "table"
    assert sum(survey({"table": "t"}).sizes.values()) == 12
    assert {
        path for path in set(Path().rglob("*")) - before if "results" not in path.parts
    } == set()

    def pictures(images, labels):
        return {open_image(i).tobytes(): label for i, label in zip(images, labels, strict=True)}

    expected = pictures([f"im/{r['stem']}.png" for r in ROWS], [r["word"] for r in ROWS])
    manifest, labelled = built(table="t"), list_labelled("t")
    assert pictures(manifest.rows["image"], labelled_ids(manifest).values()) == expected
    assert pictures(labelled.paths, labelled.labels) == expected


def test_a_folder_of_parquet_shards_gives_its_splits():
    shards = {"train-00000-of-00002": ROWS[:4], "train-00001-of-00002": ROWS[4:8]}
    for name, rows in (shards | {"test-00000-of-00001": ROWS[8:]}).items():
        hugging_face(f"hub/data/{name}.parquet", rows)
    rows = built(folder="hub").rows
    assert rows["hash"].nunique() == 12
    tested = {name.rpartition("/")[2] for name in rows.query("split == 'test'")["id"]}
    assert tested == {f"{row['stem']}.png" for row in ROWS[8:]}


@pytest.mark.parametrize("source", ["table", "features"])
def test_the_size_limit_counts_what_a_parquet_dictionary_unpacks_to(monkeypatch, source):
    monkeypatch.setattr(tables, "MAX_BYTES", 1_000_000)
    notes = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 100_000])
    columns = {"path": notes, "label": [0, 1] * 2500, "f0": [0.5] * 5000, "f1": [0.5] * 5000}
    pq.write_table(pa.table(columns), "t", store_schema=False)
    assert Path("t").stat().st_size < 20_000
    assert "over the limit" in refusal(listed, {source: "t"})


def test_only_the_images_of_a_parquet_file_may_pass_the_size_limit(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)
    for row, pixels in zip(ROWS, noise, strict=True):
        Image.fromarray(pixels).save(f"im/{row['stem']}.png")
    hugging_face("t", ROWS)
    monkeypatch.setattr(tables, "MAX_BYTES", 20_000)
    assert len(built(table="t").rows) == 12


def test_other_bytes_beside_the_paths_are_no_images():
    paths = [f"im/{row['stem']}.png" for row in ROWS]
    pq.write_table(pa.table({"path": paths, "label": [0, 1] * 6, "md5": [b"ab"] * 12}), "t")
    assert {entry.image for entry in listed({"table": "t"}).entries} == set(paths)
