import os
from pathlib import Path

import openpyxl
import pytest

from frozencal.data import tables
from frozencal.files import read_text
from tests.unit.data.examples import listed, refusal, write_image

pytestmark = pytest.mark.usefixtures("workdir")

CLEAN = """path,label,split,group
img/a.png,None,train,p1
img/b.png,007,train,p2
img/café 1.png,âgé,val,p3
img/sub/d.png,âgé,test,p4
"""
ROWS = [line.split(",") for line in CLEAN.splitlines()]
EXPECTED = [(path, path, *rest) for path, *rest in ROWS[1:]]


@pytest.fixture(autouse=True)
def _images(workdir):
    for path, *_ in ROWS[1:]:
        write_image(path)


def read(content=None, table="labels.csv", **keys):
    if content is not None:
        Path(table).write_bytes(content.encode() if isinstance(content, str) else content)
    listing = listed({"table": table, **keys})
    listing.problems.stop_if_any()
    return [entry[:5] for entry in listing.entries]


def joined(rows, separator=",", field="{}"):
    return "".join(separator.join(map(field.format, row)) + "\n" for row in rows)


SAVED = {
    "clean": CLEAN,
    "R's row numbers": joined([ROWS[0], *([str(n), *row] for n, row in enumerate(ROWS[1:]))]),
    "patient number": CLEAN.replace("group", "Patient No."),
    "empty patient column": joined(
        [[*ROWS[0][:3], "lesion_id", "patient_id"], *([*row, "NA"] for row in ROWS[1:])]
    ),
    "semicolons": joined(ROWS, ";"),
    "tabs": joined(ROWS, "\t"),
    "bars": joined(ROWS, " | "),
    "spaces": joined(ROWS, " ", '"{}"'),
    "excel hint": "sep=;\n" + joined(ROWS, ";"),
    "stray spaces": joined(ROWS, ",", " {}\xa0 "),
    "spaces around quotes": joined(ROWS, ",", ' "{}" '),
    "empty columns": joined([["", *row, "", ""] for row in ROWS]),
    "index column": joined([[str(n or ""), *row] for n, row in enumerate(ROWS)]),
    "notes": joined([[*row, '"x, ""y""\nz"'] for row in ROWS]),
    "title": "Labels; final, really\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "comments": "# made today\n" + CLEAN + "# by Ann, 2024\n# the end\n",
    "joined twice": CLEAN + "\ufeff" + CLEAN,
    "reversed": joined([row[::-1] for row in [ROWS[0], *ROWS[:0:-1]]]),
    "other headers": CLEAN.replace("path,label,split,group", "File Name,CLASS,Usage,patient_id"),
    "other splits": CLEAN.replace("train", "Training").replace("val", "VALID"),
    "label in capitals": CLEAN.replace("âgé,test", "ÂGÉ,test"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "backslashes": CLEAN.replace("/", "\\"),
    "another computer": CLEAN.replace("img/", "C:/Users/me/IMG/").replace("/", "\\"),
    "bare ids": CLEAN.replace("img/", "").replace("sub/", "").replace(".png", ""),
    "capital extensions": CLEAN.replace(".png", ".PNG").replace("img/", "./img/"),
    "end-of-file mark": CLEAN + "\x1a",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
} | {
    encoding: CLEAN.encode(encoding)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way):
    assert read(SAVED[way]) == EXPECTED


def test_absolute_paths_give_the_same_ids():
    entries = read(CLEAN.replace("img/", f"{os.getcwd()}/img/"))
    assert [entry[0] for entry in entries] == [entry[0] for entry in EXPECTED]


def test_columns_and_root():
    Path("tables").mkdir()
    text = "scan,label,Grade\na,x,low\nb,x,high\n"
    entries = read(text, "tables/t.csv", root="img", columns={"path": "scan", "label": "grade"})
    assert [e[:3] for e in entries] == [
        ("a.png", "img/a.png", "low"),
        ("b.png", "img/b.png", "high"),
    ]
    assert "Set `root`" in refusal(read, CLEAN, "tables/t.csv")


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["3", "3.0", "3.00E+00", "12.0"], ["3", "3", "3", "12"]),
        (["007", "7", "1.10", "1.1"], ["007", "7", "1.10", "1.1"]),
        (["A", "a", "NA", "=1+1"], ["A", "a", "NA", "=1+1"]),
    ],
)
def test_labels_stay_text_but_for_whole_numbers(written, labels):
    rows = [[row[0], label] for row, label in zip(ROWS, ["label", *written], strict=True)]
    assert [entry[2] for entry in read(joined(rows), classes="all")] == labels


def workbook(**contents):
    book = openpyxl.Workbook()
    for title, rows in contents.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook_is_read_as_it_is_shown():
    book = workbook(notes=[["read me"]], labels=[["My labels"], [], *ROWS])
    cell = book["labels"]["B5"]
    cell.value, cell.number_format = 7, "000"
    book.save("labels.xlsx")
    assert read(table="labels.xlsx") == EXPECTED
    cell.value = "#N/A"
    book.save("labels.xlsx")
    assert "line 5" in refusal(read, table="labels.xlsx")


def test_two_sheets_of_labels_are_not_guessed_between():
    workbook(first=ROWS[:3], second=[ROWS[0], *ROWS[3:]]).save("labels.xlsx")
    assert "several sheets (first, second)" in refusal(read, table="labels.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("b.png", "b.jpg"),
            'line 3: no file "img/b.jpg" under ./ (did you mean "img/b.png"?)',
        ),
        (CLEAN.replace("img/b.png", "img/sub/b.png"), "line 3: no file"),
        (
            "\n\n" + CLEAN.replace("007", ""),
            "without a label (1). Fill them in or delete them, or list the real `classes` to "
            "leave them out.\n    line 5",
        ),
        (CLEAN.replace("007,train,p2", "big, red,train,p2"), "more values than the header"),
        (CLEAN.replace("val", "holdout"), 'line 4: "holdout"'),
        (CLEAN.replace("val", ""), "Rows without a split"),
        (CLEAN.replace("p2", '"p2'), 'line 3: a quote (") is never closed'),
        (CLEAN.replace("p2", '"p2').replace("p3", 'p3"'), "run over several lines"),
        (CLEAN.replace("label", "kind"), 'line 1: no column "label" among: path, kind, split'),
        (CLEAN.replace("group", "Label"), '"label" and "Label" could each be the label'),
        (joined(ROWS[1:]), "Start the table with a header"),
        (joined(ROWS[:1]), "no rows"),
        ("", "is empty"),
        (b"\xd0\xcf\x11\xe0 an old workbook", "Save it as .xlsx"),
        (b"PK\x03\x04 cut short", "not a whole .xlsx"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + b"\x81" * 99, "is an image, not a table"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, message):
    refused = refusal(read, content)
    assert refused.startswith("labels.csv")
    assert message in refused


def test_a_name_that_fits_two_files_is_not_guessed():
    write_image("img/sub/a.png")
    refused = refusal(read, CLEAN.replace("img/a.png", "a.png"))
    assert 'line 2: "a.png" could be img/a.png, img/sub/a.png' in refused


def test_missing_files_are_skipped_only_on_request_and_never_silently():
    Path("labels.csv").write_text(CLEAN + "gone.png,None,train,p5\n", encoding="utf-8")
    listing = listed({"table": "labels.csv", "unreadable": "skip"})
    assert [entry[:5] for entry in listing.entries] == EXPECTED
    assert "gone.png" in str(listing.problems.warnings[0])


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 50), ("MAX_ROWS", 3)])
def test_the_size_limits(monkeypatch, limit, value):
    workbook(labels=ROWS).save("labels.xlsx")
    monkeypatch.setattr(tables, limit, value)
    assert "over the limit" in refusal(read, CLEAN)
    assert "over the limit" in refusal(read, table="labels.xlsx")


def test_read_text_gives_plain_line_ends_and_names_a_missing_file():
    Path("a.yaml").write_bytes("é: 1\r\nb: 2\r\n".encode("utf-16"))
    assert read_text("a.yaml") == "é: 1\nb: 2\n"
    assert refusal(read_text, "b.yaml").startswith("b.yaml cannot be read")


@pytest.mark.parametrize(
    ("header", "splits"),
    [
        ("is_test", ["test", "train"]),
        ("Is Valid", ["val", "train"]),
        ("is_train", ["train", "test"]),
        ("is_training_image", ["train", "test"]),
    ],
)
@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("TRUE", "False"), ("T", "F"), ("yes", "")])
def test_a_yes_or_no_column_gives_the_split(header, splits, yes, no):
    entries = read(f"path,label,{header}\nimg/a.png,cat,{yes}\nimg/b.png,dog,{no}\n")
    assert [entry[3] for entry in entries] == splits


def flagged(header, *flags):
    rows = [[*row[:2], flag] for row, flag in zip(ROWS, [header, *flags], strict=False)]
    return joined(rows)


@pytest.mark.parametrize(
    ("content", "columns", "splits"),
    [
        (flagged("is_test,is_valid", "1,0", "0,1", "0,0"), {}, ["test", "val", "train"]),
        (flagged("is_train,is_test", "1,0", "0,1", "0,0"), {}, ["train", "test", "val"]),
        (flagged("is_test", "1", "0"), {"split": "is_test"}, ["test", "train"]),
        (flagged("test", "1", "0"), {"split": "test"}, ["test", "train"]),
        (flagged("is_valid", "1", "1", "0"), {"split": "is_valid"}, ["val", "val", "train"]),
    ],
)
def test_flags_combine_and_can_be_named(content, columns, splits):
    assert [entry[3] for entry in read(content, columns=columns)] == splits


@pytest.mark.parametrize(
    ("content", "keys", "warned"),
    [
        (flagged("is_test", "1", "0"), {}, "taken as the split (1): is_test"),
        (flagged("test", "1", "0"), {"resplit": True}, ""),
        (flagged("patient,lesion_id", ",a", ",b"), {}, "no split divides (1): lesion_id"),
        (flagged("patient", "a", "b"), {"group_pattern": "."}, ""),
    ],
)
def test_a_warning_names_each_column_that_was_guessed(content, keys, warned):
    Path("labels.csv").write_text(content)
    warnings = listed({"table": "labels.csv", **keys}).problems.warnings
    assert [warned in str(warning) for warning in warnings] == ([True] if warned else [])


def test_ids_find_their_files_after_a_spreadsheet_dropped_their_zeros():
    for name in ("0007", "0070", "70"):
        write_image(f"img/{name}.png")
    assert [entry[0] for entry in read("id,label\n7,a\n70,b\n")] == ["img/0007.png", "img/70.png"]


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN.replace(",p2", ","), "Rows without a group"),
        (CLEAN.replace(",p2", ",NA"), "Rows without a group"),
        (flagged("is_train", "1", "0", ""), "Rows without a split"),
        (flagged("is_test,is_valid", "1,1", "0,0"), '"test and val"'),
        (flagged("is_valid", "1", "1", "0"), '"is_valid" marks 2 of 3 rows'),
        (flagged("test", "1", "0"), "set `columns: {split: test}`; if not, `resplit: true`"),
        ("id,name,label\n1,x.png,x\n2,y.png,y\n", 'for the column "id"'),
        (CLEAN.replace("007", "#N/A"), "Rows without a label"),
        (CLEAN.replace("split", "patient_id"), "could each be the group"),
    ],
)
def test_what_could_leak_a_patient_or_invent_a_class_is_refused(content, told):
    assert told in refusal(read, content)
