from pathlib import Path

import pytest
import yaml

from frozencal.cli import WORKFLOW, _prepared
from frozencal.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reaches_snakemake_as_utf8(tmp_path, encoding):
    file, scratch = tmp_path / "mine.yaml", tmp_path / "scratch"
    scratch.mkdir()
    file.write_bytes("note: café crème\r\n".encode(encoding))
    _, passed = _prepared(["--configfile", str(file)], scratch)
    assert yaml.safe_load(Path(passed).read_text("utf-8")) == {"note": "café crème"}


def test_presets_and_profiles_are_found_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = _prepared(["laptop", "--configfile", "laptop", "--profile", "profiles/slurm"], tmp_path)
    assert found[::2] == ["laptop", f"{WORKFLOW}/config/laptop.yaml", f"{WORKFLOW}/profiles/slurm"]


@pytest.mark.parametrize(
    ("text", "message"), [("a:\n\tb: 1", "line 2"), ("a: [1", "close every"), ("a:b", "a space")]
)
def test_broken_yaml_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        _prepared(["--configfile", str(tmp_path / "mine.yaml")], tmp_path)
