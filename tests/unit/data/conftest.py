import pytest


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """Work in an empty folder, so that paths are relative as a user writes them."""
    monkeypatch.chdir(tmp_path)
