"""Each of the catalogue's datasets, from a miniature download to its manifest."""

import re

import numpy as np
import pytest

from frozencal.config.schema import Dataset
from frozencal.data.catalogue.entries import locate
from frozencal.data.catalogue.layouts import READERS
from frozencal.data.images import open_image
from frozencal.data.manifest import SPLITS, read_manifest
from frozencal.errors import InputError
from frozencal.workflow.data import BuildManifest
from tests.unit.data.examples import download, entry_of
from tests.unit.data.miniatures import BUILDERS, CATALOGUE, COLOURS, WNIDS
from tests.unit.data.miniatures_served import running_host, sends, serve_entry
from tests.warned import fields_of

WITH_FALLBACK = [name for name, entry in CATALOGUE.items() if "fallback" in entry["layout"]]


@pytest.fixture
def host(monkeypatch):
    with running_host(monkeypatch) as host:
        yield host


@pytest.fixture
def manifest_of(host, tmp_path):
    def run(name, dead=()):
        entry = serve_entry(name, host, tmp_path / name)
        for file_name in dead:
            host.add(file_name, sends(b"", status=404))
        before = locate(name, entry_of(entry), tmp_path)
        assert before.kind == "download"
        root = before.path / "unpacked"
        download(name, entry, before.path, root)
        assert locate(name, entry_of(entry), tmp_path) == before
        source = Dataset(**entry).source()
        BuildManifest(name=name, source=source, root=str(root)).run(tmp_path / "manifest.parquet")
        return read_manifest(tmp_path / "manifest.parquet")

    return run


def check(name, manifest):
    """Names are in CoOp's order, and every image is upright and has its own class's colour."""
    entry, rows = CATALOGUE[name], manifest.rows
    assert manifest.class_names == BUILDERS[name]().class_names
    assert set(rows["split"]) == ({"test"} if entry.get("test_only") else set(SPLITS))
    assert set(rows["domain"]) == set(entry.get("domains", [""]))
    assert rows["id"].is_unique
    for row in rows.itertuples():
        image = np.asarray(open_image(row.image, row.row), dtype=float)
        assert np.abs(COLOURS - image.mean((0, 1))).sum(1).argmin() == row.label
        assert image[0].mean() < 0.6 * image[:, 0].mean()


@pytest.mark.parametrize("name", CATALOGUE)
def test_from_download_to_manifest(manifest_of, name):
    manifest = manifest_of(name)
    check(name, manifest)
    rows, layout = manifest.rows, CATALOGUE[name]["layout"]
    if "split_file" in layout or name == "fgvc_aircraft":
        assert manifest.made_splits == []
        assert set(rows.groupby(["split", "label"]).size()) == {10}
    elif name.startswith("imagenet"):
        assert manifest.classes == list(WNIDS.values())
        assert (rows["split"] == "test").sum() == 40
    elif name == "ham10000":
        assert set(rows.groupby("group").size()) == {2}
        assert set(rows.groupby("group")["split"].nunique()) == {1}
        assert rows["split"].value_counts().to_dict() == {"train": 112, "val": 16, "test": 32}
    elif "domains" not in CATALOGUE[name]:
        assert manifest.made_splits == ["val"]
        assert rows["split"].value_counts().to_dict() == {"train": 72, "val": 8, "test": 40}


@pytest.mark.parametrize("name", WITH_FALLBACK)
def test_the_fallback_stands_in_for_a_dead_source(manifest_of, name):
    manifest = manifest_of(name, dead=[CATALOGUE[name]["files"][0]["name"]])
    check(name, manifest)
    assert manifest.made_splits == [] or "split_file" not in CATALOGUE[name]["layout"]


def test_the_mirror_gives_a_split_file_whose_link_is_dead(manifest_of):
    manifest = manifest_of("eurosat", dead=["split_zhou_EuroSAT.json"])
    check("eurosat", manifest)
    assert manifest.made_splits == []


def test_a_split_file_that_no_source_gives_is_made_and_reported(manifest_of):
    manifest = manifest_of("eurosat", dead=["split_zhou_EuroSAT.json", "eurosat-coop.zip"])
    assert manifest.made_splits == list(SPLITS)
    assert fields_of(manifest.warnings, "coop_split_missing")["file"] == "split_zhou_EuroSAT.json"


def test_when_every_source_is_dead_each_is_listed(manifest_of):
    told = r"(?s)dtd-r1.0.1.tar.gz: HTTP 404.*dtd.zip: HTTP 404.*md5:.*skip: \[dtd\]"
    with pytest.raises(InputError, match=told):
        manifest_of("dtd", dead=["dtd-r1.0.1.tar.gz", "dtd.zip"])


def test_a_fallback_already_on_disk_spares_the_download(manifest_of, host):
    manifest_of("pacs", dead=["pacs.parquet"])
    host.asked.clear()
    manifest_of("pacs")
    assert host.asked == []


def test_the_catalogue_is_well_formed():
    assert len(CATALOGUE) == 24
    for entry in CATALOGUE.values():
        assert entry["layout"]["reader"] in READERS
        assert entry["template"].count("{}") == 1
        assert tuple(entry["sizes"]) == SPLITS
        files = entry["files"] + entry["layout"].get("fallback", [])
        assert ("manual" in entry) == (not any(file["urls"] for file in files))
        required = [file["name"].lower() for file in files if not file.get("optional")]
        assert len(set(required)) == len(required)  # they share a folder, on any file system
        for file in files:
            assert file["bytes"] > 0
            if file["checksum"]:
                assert re.fullmatch(r"md5:[0-9a-f]{32}|sha256:[0-9a-f]{64}", file["checksum"])
