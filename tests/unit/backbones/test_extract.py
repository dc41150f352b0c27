import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from frozencal.backbones import encoder, shards, views
from frozencal.backbones import extraction as sets
from frozencal.backbones.encoder import Tower
from frozencal.backbones.extraction import Shards, prefetched
from frozencal.backbones.weights import read_weights
from frozencal.data.images import open_image
from frozencal.data.manifest import RowSelection
from frozencal.errors import InputError
from frozencal.features import read_features
from frozencal.findings import as_finding
from frozencal.workflow.features import EncodePart, ExtractFeatures
from tests.unit.backbones.tiny import store_weights, write_tiny_clip

ARGUMENTS = {"selection": RowSelection(splits=["train"]), "options": {}, "device": "cpu"}
NOISE = {"kind": "corrupted", "corruption": "noise", "strength": 3}


def augmented(views, seed=1):
    return {"kind": "augmented", "views": views, "seed": seed}


@pytest.fixture(autouse=True)
def _small_batches_and_shards(monkeypatch):
    monkeypatch.setitem(encoder._BATCH_PIXELS, "cpu", 4 * 32**2)
    monkeypatch.setattr(shards, "SHARD_ROWS", 8)


@pytest.fixture
def extract(tmp_path, tiny_weights, manifest_of, capsys):
    """Extract the numbered images; return the features and how many had to be encoded."""

    def run(numbers, cache="shards", weights=tiny_weights, classes=10, code=(1, 1), **arguments):
        arguments["view"] = views.View(**arguments.get("view", {}))
        ExtractFeatures(
            manifest=manifest_of(numbers, classes),
            weights=weights,
            shards=Shards(tmp_path / cache, *code),
            **ARGUMENTS | arguments,
        ).run(tmp_path / "out")
        encoded = re.findall(r"encoded (\d+) of", capsys.readouterr().out)[-1]
        return read_features(tmp_path / "out"), int(encoded)

    return run


def test_equals_encoding_one_image_at_a_time(extract, tiny_weights, tmp_path):
    numbers = [7, 3, 3, *range(10, 28)]
    features, encoded = extract(numbers, threads=2)
    plain = encoder.load_encoder(tiny_weights, {}, "cpu")
    expected = [plain.encode([open_image(str(tmp_path / "store.npy"), n)])[0] for n in numbers]
    np.testing.assert_allclose(features.values, expected, atol=1e-5)
    assert encoded == 20
    assert features.examples.labels.tolist() == [number % 10 for number in numbers]
    assert (features.final_width, features.warnings) == (64, [as_finding("note")])
    assert features.class_names[0] == "CLASS0"


def test_only_new_images_are_encoded(extract):
    first, _ = extract(range(20))
    second, encoded = extract([50, *range(19, 4, -1), 51])
    assert encoded == 2
    np.testing.assert_array_equal(second.values[1:-1], first.values[19:4:-1])


@pytest.mark.parametrize("view", [{"kind": "plain"}, NOISE, augmented(2)])
@pytest.mark.parametrize("backbone", ["cnn", "vit"])
def test_features_do_not_depend_on_batch_mates(extract, tiny_weights, tmp_path, view, backbone):
    weights = tiny_weights
    if backbone == "vit":
        weights, checkpoint = tmp_path / "vit", write_tiny_clip(tmp_path / "clip")
        store_weights({"library": "open_clip", "model": "tiny"}, weights, checkpoint=checkpoint)
    whole, _ = extract(range(16), weights=weights, view=view)
    for count in (1, 6, 11):
        some = np.random.default_rng(count).permutation(16)[:count]
        part, _ = extract(some, f"cache{count}", weights, view=view)
        np.testing.assert_array_equal(part.values, whole.values[..., some, :])


def test_resumes_at_the_last_finished_shard(extract, monkeypatch):
    undisturbed, _ = extract(range(30), "other")

    def open_until_20(image, row, rendering):
        if row == 20:
            raise KeyboardInterrupt
        return open_image(image, row, rendering)

    with monkeypatch.context() as patch:
        patch.setattr("frozencal.backbones.views.open_image", open_until_20)
        with pytest.raises(KeyboardInterrupt):
            extract(range(30))
    resumed, encoded = extract(range(30))
    assert encoded == 30 - 16
    np.testing.assert_array_equal(resumed.values, undisturbed.values)


def test_a_slow_backbone_closes_shards_early(extract, monkeypatch, tmp_path):
    monkeypatch.setattr(shards, "SHARD_SECONDS", -1)
    extract(range(16))
    assert len(list(tmp_path.glob("shards/*/*/plain/*"))) == 4


@pytest.mark.parametrize(
    "spoil",
    [lambda b: b[:-40], lambda b: b[:20], lambda b: b"", lambda b: b[:-500] + bytes(500)],
    ids=["cut", "cut in the header", "empty", "overwritten"],
)
def test_a_damaged_shard_is_remade(extract, tmp_path, spoil):
    before, _ = extract(range(24))
    shard = min(tmp_path.glob("shards/*/*/plain/*"))
    shard.write_bytes(spoil(shard.read_bytes()))
    after, encoded = extract(range(24))
    assert encoded == 8
    np.testing.assert_array_equal(after.values, before.values)


def test_concurrent_jobs_share_a_cache(extract, manifest_of, tiny_weights, tmp_path):
    expected, _ = extract(range(60), "other")
    manifest = manifest_of(range(60))

    def job(shots):
        selection = RowSelection(splits=["train"], shots=shots, seed=0)
        arguments = ARGUMENTS | {"selection": selection, "manifest": manifest, "view": views.View()}
        arguments |= {"weights": tiny_weights, "shards": Shards(tmp_path / "shards", 1, 1)}
        ExtractFeatures(**arguments).run(tmp_path / str(shots))
        return read_features(tmp_path / str(shots))

    with ThreadPoolExecutor(4) as pool:
        for features in pool.map(job, [3, 4, 6, 7]):
            rows = [expected.examples.ids.index(name) for name in features.examples.ids]
            np.testing.assert_array_equal(features.values, expected.values[rows])
    assert extract(range(60))[1] == 0


def test_more_views_reuse_the_earlier_ones(extract):
    two, _ = extract(range(5), view=augmented(2))
    three, encoded = extract(range(5), view=augmented(3))
    assert (encoded, three.values.shape) == (5, (3, 5, 96))
    np.testing.assert_array_equal(three.values[:2], two.values)


def test_every_view_differs(extract):
    views = [{"kind": "plain"}, NOISE, NOISE | {"strength": 4}, augmented(2), augmented(1, seed=2)]
    rows = np.vstack([extract(range(3), view=view)[0].values.reshape(-1, 96) for view in views])
    assert len(np.unique(rows, axis=0)) == len(rows) == 18


def test_imports_only_what_the_job_needs(manifest_of, tiny_weights, tmp_path):
    arguments = ARGUMENTS | {"manifest": str(manifest_of(range(3))), "weights": str(tiny_weights)}
    job = (
        "import sys; from frozencal.workflow.features import *;"
        f"folder = {str(tmp_path)!r};"
        f"ExtractFeatures(shards=Shards(folder, '', ''), **{arguments}).run(folder + '/out');"
        "print({'torch', 'timm', 'open_clip', 'transformers', 'torchvision'} & {*sys.modules})"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for expected in ("encoded 3 of 3 images\n{'torch'}\n", "encoded 0 of 3 images\nset()\n"):
        assert (
            subprocess.check_output([sys.executable, "-c", job], env=environment, text=True)
            == expected
        )


@pytest.fixture
def forward_passes(monkeypatch):
    """The number of images in each."""
    counts, encode = [], encoder.Encoder.encode_pixels

    def counted(self, pixels, **options):
        counts.append(len(pixels))
        return encode(self, pixels, **options)

    monkeypatch.setattr(encoder.Encoder, "encode_pixels", counted)
    return counts


@pytest.mark.parametrize("code", [(2, 1), (2, 2)], ids=["network", "rendering"])
@pytest.mark.parametrize("view", [{}, augmented(2)])
def test_a_harmless_edit_encodes_only_a_spot_check(extract, forward_passes, code, view):
    before, _ = extract(range(30), view=view)
    forward_passes.clear()
    after, encoded = extract(range(30), view=view, code=code)
    assert (encoded, forward_passes) == (0, [4])
    np.testing.assert_array_equal(after.values, before.values)
    extract(range(30), view=view, code=code)
    assert forward_passes == [4]


@pytest.mark.parametrize("part", [0, 1], ids=["final", "middle"])
@pytest.mark.parametrize("cause", ["code", "library"])
def test_a_change_in_the_network_is_noticed(extract, monkeypatch, part, cause):
    before, _ = extract(range(12))
    features = Tower.features

    def scaled(*arguments):
        return [f * (1.001 if n == part else 1) for n, f in enumerate(features(*arguments))]

    with monkeypatch.context() as patch:
        patch.setattr(Tower, "features", scaled)
        if cause == "library":
            patch.setattr(sets, "installed_versions", lambda _: {"pillow": "99"})
        after, encoded = extract(range(12), code=(2 if cause == "code" else 1, 1))
        assert encoded == 12
        np.testing.assert_array_equal(after.values, extract(range(12), "fresh")[0].values)

    undone, encoded = extract(range(12), code=(3, 1))
    assert encoded == 0
    np.testing.assert_array_equal(undone.values, before.values)


@pytest.mark.parametrize("had_checksums", [True, False])
def test_a_change_in_the_rendering_of_one_image_is_noticed(extract, monkeypatch, had_checksums):
    if not had_checksums:
        with mock.patch.object(sets, "zlib", crc32=lambda _: shards.UNKNOWN):
            extract(range(30), code=(0, 0))
    before, encoded = extract(range(30))
    assert encoded == (30 if had_checksums else 0)

    def turning_one(image, row, rendering):
        return open_image(image, row, rendering).rotate(180 if row == 5 else 0)

    monkeypatch.setattr(views, "open_image", turning_one)
    after, encoded = extract(range(30), code=(2, 2))
    assert encoded == 1
    assert np.flatnonzero((after.values != before.values).any(axis=1)).tolist() == [5]


def test_the_same_weights_under_another_key_keep_their_shards(extract, tiny_weights, tmp_path):
    extract(range(8))
    assert extract(range(8), weights=shutil.copy(tiny_weights, tmp_path / "copy"))[1] == 0


def image_set(manifest, view):
    return sets.ImageSet(manifest, ARGUMENTS["selection"], views.View(**view))


def encode_sets(image_sets, weights, folder, part=0, parts=1):
    EncodePart(
        sets=image_sets,
        weights=weights,
        options={},
        shards=Shards(folder / "shards", 1, 1),
        part=part,
        parts=parts,
        device="cpu",
    ).run(folder / "part")


def test_a_job_loads_the_network_once_for_all_its_sets(
    extract, manifest_of, tiny_weights, tmp_path
):
    wanted = [{}, NOISE, augmented(2)]
    manifest = manifest_of(range(6))
    image_sets = [image_set(manifest, view) for view in wanted]
    with mock.patch.object(encoder, "load_encoder", wraps=encoder.load_encoder) as loading:
        encode_sets(image_sets, tiny_weights, tmp_path)
        assert [extract(range(6), view=view)[1] for view in wanted] == [0, 0, 0]
    assert loading.call_count == 1


def test_parts_share_a_set_out(extract, manifest_of, tiny_weights, tmp_path, forward_passes):
    image_sets = [image_set(manifest_of(range(10)), augmented(2))]
    shares = []
    for part in (2, 0, 1):
        encode_sets(image_sets, tiny_weights, tmp_path, part, parts=3)
        shares.append(sum(forward_passes) - sum(shares))
    gathered, encoded = extract(range(10), view=augmented(2))
    assert (shares, encoded) == ([6, 7, 7], 0)
    whole, _ = extract(range(10), "other", view=augmented(2))
    np.testing.assert_array_equal(gathered.values, whole.values)


def test_normalising_scales_each_part(extract):
    raw, _ = extract(range(4))
    unit, encoded = extract(range(4), normalize=True)
    assert encoded == 0
    for part in (np.s_[:, :64], np.s_[:, 64:]):
        lengths = np.linalg.norm(raw.values[part], axis=1, keepdims=True)
        np.testing.assert_allclose(unit.values[part] * lengths, raw.values[part], rtol=1e-5)


def test_own_head(extract, tiny_weights):
    assert extract(range(4))[0].head is None
    head = extract(range(4), use_head=True)[0].head
    np.testing.assert_array_equal(head[0], read_weights(tiny_weights).head[0])
    with pytest.raises(InputError, match="10 classes and the dataset 3"):
        extract(range(4), classes=3, use_head=True)
    with pytest.raises(InputError, match="not normalised"):
        extract(range(4), use_head=True, normalize=True)


def test_running_out_of_memory_shrinks_the_batch(extract, monkeypatch):
    expected, _ = extract(range(11), "other")
    features, room = Tower.features, 1

    def cramped(tower, pixels, middle):
        if len(pixels) > room:
            raise torch.OutOfMemoryError
        return features(tower, pixels, middle)

    monkeypatch.setattr(Tower, "features", cramped)
    np.testing.assert_allclose(extract(range(11))[0].values, expected.values, atol=1e-5)
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        extract([20])


def test_mixed_precision_is_close_but_not_equal(extract):
    exact, _ = extract(range(4))
    mixed, _ = extract(range(4), "other", options={"precision": "bfloat16"})
    assert mixed.values.dtype == np.float32
    assert 0 < np.abs(mixed.values - exact.values).max() < 0.03 * np.abs(exact.values).max()


def test_overflow_is_an_error_and_is_not_cached(extract, tmp_path):
    with pytest.raises(InputError, match="not finite"):
        extract(range(4), options={"precision": "float16", "std": [1e-7] * 3})
    assert not list(tmp_path.glob("shards/*/*/*/*"))


@pytest.mark.parametrize("middle", [0, 4])
def test_middle_out_of_range(extract, middle):
    with pytest.raises(InputError, match="Choose from 1 to 3"):
        extract(range(4), options={"middle": middle})


def test_prefetching_keeps_order_and_stays_a_bounded_way_ahead():
    tasks = iter(range(100))
    results = prefetched(lambda task: -task, tasks, threads=2)
    assert [next(results) for _ in range(3)] == [0, -1, -2]
    assert next(tasks) == 3 + 4
