import time

import pytest
from PIL import Image

from frozencal.data.images import open_image
from frozencal.storage import freshness
from frozencal.storage.errors import InputError
from frozencal.training.registry import load_objective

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
