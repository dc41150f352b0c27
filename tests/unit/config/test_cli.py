from pathlib import Path

import pytest
import yaml

import frozencal
from frozencal.cli import WORKFLOW, main, snakemake_arguments
from frozencal.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_reaches_snakemake_as_utf8(tmp_path, encoding):
    file, scratch = tmp_path / "mine.yaml", tmp_path / "scratch"
    scratch.mkdir()
    file.write_bytes("note: café crème\r\n".encode(encoding))
    *_, passed = snakemake_arguments(["--configfile", str(file)], scratch)
    assert yaml.safe_load(Path(passed).read_text("utf-8")) == {"note": "café crème"}
    assert (passed == str(file)) == encoding.startswith("utf-8")


def test_a_config_that_is_not_unicode_stops(tmp_path):
    (tmp_path / "mine.yaml").write_bytes("note: café crème".encode("cp1252"))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        snakemake_arguments(["--configfile", str(tmp_path / "mine.yaml")], tmp_path)


def test_presets_and_profiles_are_found_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, _, *found = snakemake_arguments(
        ["laptop", "--configfile", "laptop", "--profile", "profiles/slurm"], tmp_path
    )
    assert found[::2] == ["laptop", f"{WORKFLOW}/config/laptop.yaml", f"{WORKFLOW}/profiles/slurm"]


@pytest.mark.parametrize(
    ("text", "message"), [("a:\n\tb: 1", "line 2"), ("a: [1", "close every"), ("a:b", "a space")]
)
def test_broken_yaml_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        snakemake_arguments(["--configfile", str(tmp_path / "mine.yaml")], tmp_path)


@pytest.mark.parametrize("text", ["", "\ufeff\n", "# nothing yet\n"])
def test_an_empty_config_is_named(tmp_path, text):
    (tmp_path / "mine.yaml").write_text(text, "utf-8")
    with pytest.raises(SystemExit, match=r"mine\.yaml is empty"):
        main(["--configfile", str(tmp_path / "mine.yaml")])


def test_help_is_one_screen_that_points_to_snakemake(capsys):
    main(["--help"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "snakemake --help" in lines[-1]


def test_the_version_is_ours(capsys):
    main(["--version"])
    assert capsys.readouterr().out == f"frozencal {frozencal.__version__}\n"
