import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file

from frozencal import arrays as checksums
from frozencal import files as fingerprints
from frozencal.arrays import Streamed, read_arrays, read_table, write_arrays, write_table
from frozencal.errors import DamagedFileError, InputError
from frozencal.files import atomic, read_json, write_json

FORMATS = {
    "json": (lambda path: write_json(path, "k", {"a": [1, 2]}), read_json),
    "table": (lambda path: write_table(path, "k", pa.table({"a": [1, 2]}), {}), read_table),
    "arrays": (lambda path: write_arrays(path, "k", {"a": np.arange(9)}, {}), read_arrays),
}


@pytest.mark.parametrize("seed", range(10))
def test_arrays_round_trip_and_open_with_the_safetensors_library(tmp_path, seed):
    rng = np.random.default_rng(seed)
    types = ["float16", "uint8", "float64", "bool", "int32", "float32"]
    arrays = {t: (9 * rng.random(rng.integers(0, 4, rng.integers(1, 4)))).astype(t) for t in types}
    whole = rng.normal(size=(7, 3))
    streamed = Streamed((7, 3), np.float64, np.array_split(whole, 3))

    write_arrays(tmp_path / "f", "k", arrays | {"streamed": streamed}, {"note": "é"})

    ours, metadata = read_arrays(tmp_path / "f", "k")
    assert metadata == {"note": "é"}
    for found in (ours, load_file(tmp_path / "f")):
        for name, array in (arrays | {"streamed": whole}).items():
            np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_anywhere_is_named_as_damaged(tmp_path, name):
    write, read = FORMATS[name]
    path = tmp_path / "result"
    write(path)
    whole = path.read_bytes().rstrip(b"\n")
    for length in [*range(0, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(DamagedFileError, match="result is damaged"):
            read(path, "k")


def test_a_changed_byte_in_any_array_or_in_the_metadata_is_named_as_damaged(tmp_path):
    path = tmp_path / "result"
    write_arrays(path, "k", {"a": np.arange(9), "b": np.ones(5, np.uint8)}, {"width": 7})
    whole = path.read_bytes()
    for position in [whole.index(b" 7}") + 1, *range(len(whole) - 77, len(whole))]:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with pytest.raises(DamagedFileError, match=r"result is damaged.*checksum"):
            read_arrays(path, "k")


def test_a_large_cached_file_is_checked_once_and_again_when_it_is_written_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checksums, "LARGE_BYTES", 1000)
    monkeypatch.setattr(fingerprints, "_CLOCK_TICK_NS", 0)
    path, opened = Path("results/cache/features/large"), []
    write_arrays(path, "k", {"a": np.ones(10_000)}, {})
    monkeypatch.setattr(checksums, "open", lambda *a: opened.append(a) or open(*a), raising=False)  # noqa: SIM115

    read_arrays(path, "k")
    read_arrays(path, "k")
    assert len(opened) == 2 + 1  # the header each time, and the whole file once

    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        with open(path, "r+b") as file:
            file.seek(30_000)
            file.write(bytes(8192))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DamagedFileError, match="large is damaged"):
        read_arrays(path, "k")


def test_another_kind_or_a_later_format_is_refused(tmp_path):
    path = tmp_path / "f.json"
    path.write_text(json.dumps({"kind": "model", "format_version": 99}))
    with pytest.raises(InputError, match="Upgrade frozencal"):
        read_json(path, "model")
    with pytest.raises(InputError, match="holds model, where plan was expected"):
        read_json(path, "plan")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "f"
    with atomic(path) as partial:
        partial.write_text("old")
    with pytest.raises(ValueError, match="do not fill"):
        write_arrays(path, "k", {"a": Streamed((5,), np.int64, [np.arange(3)])}, {})
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_fingerprints_read_a_file_once_and_notice_an_edit_that_keeps_size_and_date(
    tmp_path, monkeypatch
):
    file = tmp_path / "data" / "a"
    file.parent.mkdir()
    file.write_text("one")
    prints, reads = fingerprints.Fingerprints(tmp_path / "memory"), []
    digest = fingerprints.file_digest
    monkeypatch.setattr(fingerprints, "file_digest", lambda f: reads.append(f) or digest(f))
    monkeypatch.setattr(fingerprints, "_CLOCK_TICK_NS", 0)

    first = prints.of_tree(file.parent)
    assert (prints.of_tree(file.parent), len(reads)) == (first, 1)

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert prints.of_tree(file.parent) != first
