"""Stored arrays open within the limits of an ordinary machine."""

import os
import sys

import numpy as np
import pytest

from frozencal.arrays import read_arrays, write_arrays
from frozencal.heads import Head, Heads, Run, read_heads, write_heads

resource = pytest.importorskip("resource")
NEEDS_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux behaves so")


def test_more_cells_than_files_that_may_be_open(tmp_path):
    for seed in range(375):
        head = Head(Run(method="coop", seed=seed), np.full((2, 3), seed, np.float32), np.zeros(2))
        write_heads(tmp_path / str(seed), Heads([head], ["a", "b"]))
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        cells = [read_heads(tmp_path / str(seed)) for seed in range(375)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
    assert [cell.heads[0].weight[1, 2] for cell in cells] == list(range(375))


@NEEDS_LINUX
def test_a_file_larger_than_memory_opens_read_only(tmp_path):
    write_arrays(tmp_path / "f", "features", {"values": np.arange(3)}, {})
    os.truncate(tmp_path / "f", 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    try:  # the rest is a hole, which takes no room
        values = read_arrays(tmp_path / "f", "features", verify=False)[0]["values"]
        assert (values.tolist(), values.flags.writeable) == ([0, 1, 2], False)
    finally:
        (tmp_path / "f").unlink()


@NEEDS_LINUX
def test_a_folders_name_may_be_in_any_encoding(tmp_path):
    path = tmp_path / os.fsdecode(b"ko\xe8ka") / "f"
    write_arrays(path, "k", {"a": np.arange(3)}, {})
    assert read_arrays(path, "k")[0]["a"].tolist() == [0, 1, 2]
