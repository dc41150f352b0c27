import os
import shutil
import sys
import time
from pathlib import Path
from types import ModuleType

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


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Note these files' contents as a run does, and become one of its jobs."""
    monkeypatch.chdir(tmp_path)

    def plan(*files):
        prints = freshness.Fingerprints()
        prints.of_files("owner", files)
        prints.copy_to(tmp_path / "planned")
        monkeypatch.setenv(freshness.PLANNED_HASHES, "planned")
        monkeypatch.setattr(freshness, "_planned_at", time.time_ns())
        time.sleep(0.02)

    return plan


def put_back_a_copy(path):
    shutil.copy(path, "copy")
    os.replace("copy", path)


HARMLESS = {
    "hard link": lambda path: os.link(path, "backup"),
    "permissions": lambda path: os.chmod(path, 0o400),
    "its folder's permissions": lambda path: os.chmod(Path(path).parent, 0o700),
    "touch": os.utime,
    "an equal copy": put_back_a_copy,
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_job_goes_on_while_the_bytes_are_the_same(plan, change):
    write_folders({"a": 1})
    plan("photos/a/000.png")
    HARMLESS[change]("photos/a/000.png")
    assert open_image("photos/a/000.png")


def test_other_bytes_stop_a_job_under_the_old_dates_and_after_a_later_planning(plan):
    write_folders({"a": 2})
    first, second = files = ["photos/a/000.png", "photos/a/001.png"]
    plan(*files)
    dates = os.stat(first)

    shutil.copyfile(second, first)
    os.utime(first, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    os.link(first, "backup")
    freshness.Fingerprints().of_files("owner", files)

    assert "changed after this run was planned" in refusal(open_image, first)


def test_a_module_that_entered_a_key_may_be_linked_and_may_not_be_edited(plan, monkeypatch):
    for name in ("helper", "unrelated"):
        Path(f"{name}.py").write_text("SCALE = 2")
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        sys.modules[name].__file__ = os.path.abspath(f"{name}.py")
    plan("helper.py")

    os.link("helper.py", "backup")
    Path("unrelated.py").write_text("SCALE = 3")
    freshness.require_unchanged_code()

    Path("helper.py").write_text("SCALE = 3")
    assert "helper.py changed after" in refusal(freshness.require_unchanged_code)
