import time
from pathlib import Path

import pytest
from PIL import Image

from frozencal import files as freshness
from frozencal.data.images import open_image
from frozencal.errors import InputError
from frozencal.probing.objectives import load_objective
from tests.unit.data.examples import refusal, write_folders

OBJECTIVE = "from frozencal import objective\n@objective\ndef mine(logits): ...\n"
READERS = {
    "a.png": (lambda path: Image.new("RGB", (2, 2)).save(path), open_image),
    "a.py": (lambda path: path.write_text(OBJECTIVE), lambda path: load_objective("mine", path)),
}


@pytest.mark.parametrize("name", READERS)
def test_a_job_refuses_a_users_file_only_if_it_changed_after_planning(tmp_path, monkeypatch, name):
    (write, read), path = READERS[name], tmp_path / name
    write(path)

    monkeypatch.setattr(freshness, "_planned_at", time.time_ns())
    assert read(str(path))
    monkeypatch.setattr(freshness, "_planned_at", path.stat().st_ctime_ns - 1)
    with pytest.raises(InputError, match=f"{name} changed after this run was planned"):
        read(str(path))


def relink(link, target):
    Path(link).unlink()
    Path(link).symlink_to(target)


def swap_folders():
    Path("old").rename("gone")
    Path("new").rename("old")


@pytest.mark.parametrize(
    "reroute",
    [lambda: relink("latest", "new"), lambda: relink("a.png", "new/a/000.png"), swap_folders],
)
def test_a_job_refuses_a_path_that_now_leads_to_another_file(tmp_path, monkeypatch, reroute):
    monkeypatch.chdir(tmp_path)
    for root in ("old", "new"):
        write_folders({"a": 1}, root)
    Path("latest").symlink_to("old")
    Path("a.png").symlink_to("latest/a/000.png")
    monkeypatch.setattr(freshness, "_planned_at", time.time_ns())
    time.sleep(0.02)  # file dates come from a coarser clock
    Path("old/notes.txt").touch()
    assert open_image("a.png")

    time.sleep(0.02)
    reroute()

    assert "changed after this run was planned" in refusal(open_image, "a.png")
