"""Whether hidden relatives flatter the scores, and whether the search troubles clean data.

FROZENCAL_TEST_PHOTOS names class folders of photos, of which relatives are made.
FROZENCAL_TEST_CLEAN names class folders and label tables, separated as in PATH.
FROZENCAL_TEST_OBJECTS names folders CLASS/OBJECT/ of views, as ETH-80 has them.
FROZENCAL_TEST_WEIGHTS may name a stored backbone, in place of a download of ResNet-18.
"""

import os
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

import frozencal
from frozencal.backbones.encoder import load_encoder
from frozencal.backbones.weights import WeightsSpec, fetch_weights, write_weights
from frozencal.data.appearance import appearance
from frozencal.data.checks import checked_examples, to_frame
from frozencal.data.images import open_image
from frozencal.data.manifest import Manifest
from frozencal.data.reading import read_source
from frozencal.data.relatives import with_families
from frozencal.data.source import Problems, Source
from frozencal.data.splits import complete_splits
from frozencal.model.promise import share_interval
from frozencal.relatives import find_families, sizes_of
from tests.benchmarks.audit import simulated
from tests.benchmarks.timing import against, print_table, run
from tests.related import burst, clip, near_copies

SIDE, TARGET = 96, 0.05
KINDS = {"Near copies": near_copies, "Bursts": burst, "Clips": clip}
CASES, DRAWN = 800, 300
_AS_THEY_LIE = {"duplicates": "drop", "domain_folders": False}
SEARCHES = {"images": "looks", "features": "features", "none": ""}  # what each compares


def encoded(encoder, pictures):
    batches = (pictures[start : start + 128] for start in range(0, len(pictures), 128))
    return np.concatenate([encoder.encode(each)[:, : encoder.final_width] for each in batches])


def split_and_fit(rows, features, classes, source):
    """Split as a run does. Returns the probe, the test rows, and the share of rows in a family."""
    problems = Problems("")
    rows, _ = complete_splits(with_families(rows, classes, source, problems), source, problems)
    problems.stop_if_any()
    rows = rows.assign(unit=Manifest(rows, classes, classes).examples().groups)
    pool, test = rows[rows["split"] != "test"], rows[rows["split"] == "test"]
    probe = frozencal.CalibratedProbe(
        TARGET, random_state=source.split_seed, methods=["lda"], find_relatives=False, device="cpu"
    )
    with warnings.catch_warnings(action="ignore"):
        probe.fit(features[pool.index], pool["label"], pool["unit"])
    return probe, test, (sizes_of(rows["unit"].to_numpy()) > 1).mean()


def one_draw(views, share, compared, seed):
    """Draw cases, `share` of whose rows have relatives, and try the model on all other cases."""
    random, size = np.random.default_rng(seed), views["place"].max() + 1
    drawn = random.permutation(views["case"].max() + 1)[:DRAWN]
    is_whole = random.random(views["case"].max() + 1) < share / (share + size * (1 - share))
    is_shown, is_drawn = (
        is_whole[views["case"]] | (views["place"] == 0),
        np.isin(views["case"], drawn),
    )
    kept, is_fresh = np.flatnonzero(is_shown & is_drawn), is_shown & ~is_drawn
    rows = pd.DataFrame({"label": views["label"][kept]}, kept).assign(
        id=random.permutation(len(kept)).astype(str),  # names that say nothing
        point=list(views[compared or "features"][kept]),
        spare=[()] * len(kept),
        **dict.fromkeys(["split", "group", "domain", "hash"], ""),
    )
    classes = list(map(str, range(views["label"].max() + 1)))
    return against_fresh(rows, views, is_fresh, classes, compared, seed)


def against_fresh(rows, views, is_fresh, classes, compared, seed):
    kind = "features" if compared == "features" else "folder"
    source = Source(**{kind: "given"}, split_seed=seed, find_relatives=bool(compared))
    probe, test, _ = split_and_fit(rows, views["features"], classes, source)
    hits = probe.predict(views["features"][test.index]) == test["label"].to_numpy()
    low, high = share_interval(hits, test["unit"].to_numpy())
    fresh = probe.decide(views["features"][is_fresh])
    right, answered = (fresh["label"] == views["label"][is_fresh]), ~fresh["abstain"]
    is_missed = (answered & ~right).sum() > TARGET * answered.sum()
    return hits.mean(), right.mean(), low <= right.mean() <= high, is_missed, answered.mean()


def hidden_relatives(folder, encoder, draws):
    entries, random = read_source(Source(folder=folder)).entries, np.random.default_rng(0)
    entries = [entries[row] for row in random.permutation(len(entries))[:CASES]]
    labels = np.unique([each.label for each in entries], return_inverse=True)[1]
    photos = [np.asarray(open_image(each.image).resize((SIDE, SIDE))) for each in entries]
    for kind, views_of in KINDS.items():
        pictures = [Image.fromarray(view) for each in photos for view in views_of(each, random)]
        case, place = np.divmod(np.arange(len(pictures)), len(pictures) // len(photos))
        views = {"case": case, "place": place, "label": labels[case]}
        views["looks"] = np.stack(list(map(appearance, pictures)))
        views["features"] = encoded(encoder, pictures)
        for share in (1 / 3, 1):
            for search, compared in SEARCHES.items():
                found = np.mean([one_draw(views, share, compared, seed) for seed in draws], axis=0)
                yield [kind, f"{share:.0%}", search, *cells_of(found, compared)]


def cells_of(found, compared):
    reported, fresh, inside, missed, answered = found
    missed = against(missed, "{:.0%}", most=0.15 if compared else None)
    return [f"{reported:.1%}", f"{fresh:.1%}", f"{inside:.0%}", missed, f"{answered:.0%}"]


def unseen_objects(folder, encoder, draws):
    """Each draw keeps two objects of every class as the fresh ones."""
    _, listing, rows, features = read_and_encode(folder, encoder)
    views = {"features": features, "looks": np.stack(rows["point"]), "label": rows["label"].values}
    objects = rows["id"].str.rpartition("/")[0]
    for search, compared in SEARCHES.items():
        found, shown = [], rows.assign(point=list(views[compared or "features"]))
        for seed in draws:
            shuffled = objects.drop_duplicates().sample(frac=1, random_state=seed)
            is_fresh = objects.isin(shuffled.groupby(rows["label"]).head(2)).to_numpy()
            given = shown[~is_fresh], views, is_fresh, listing.classes
            found.append(against_fresh(*given, compared, seed))
        yield [search, *cells_of(np.mean(found, axis=0), compared)]


def read_and_encode(path, encoder):
    source = Source(**{"table" if os.path.isfile(path) else "folder": path}, **_AS_THEY_LIE)
    listing = read_source(source)
    rows = checked_examples(Manifest(to_frame(listing), [], []).rows, listing, source)
    rows = rows.reset_index(drop=True)
    features = encoded(encoder, [encoder.fit(open_image(image)) for image in rows["image"]])
    return source, listing, rows, features


def clean_data(path, encoder, seeds):
    source, listing, rows, features = read_and_encode(path, encoder)
    as_features, cells = replace(source, features="given"), []
    for points, read in ((None, source), (rows["point"], source), (list(features), as_features)):
        results = []
        for seed in seeds:
            varied = replace(read, split_seed=seed, find_relatives=points is not None)
            probe, test, related = split_and_fit(
                rows.assign(point=points), features, listing.classes, varied
            )
            results.append([1 - probe.decide(features[test.index])["abstain"].mean(), related])
        answered, related = np.mean(results, axis=0)
        cells += [f"{answered:.1%}", *[f"{related:.1%}"] * (points is not None)]
    return [Path(path).stem, f"{len(rows):,}", *cells]


def digit_folders(root):
    digits = load_digits()
    for row, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(root / f"{label}/{row}.png")
    return str(root)


def growth(rows):
    data, _ = simulated(rows, np.random.default_rng(0))
    start = time.process_time()
    find_families(data.features, data.labels)
    seconds = time.process_time() - start
    return [f"{rows:,}", f"{seconds:.1f}", f"{1e6 * seconds / rows:.0f}"]


def main(quick: bool) -> None:
    sizes = [5_000, 20_000] if quick else [25_000, 100_000]
    print_table("The search alone", ["Rows", "CPU seconds", "µs a row"], map(growth, sizes))
    names = ("PHOTOS", "OBJECTS", "CLEAN")
    photos, objects, clean = (os.environ.get(f"FROZENCAL_TEST_{name}") for name in names)
    if not (photos or objects or clean):
        print(__doc__)
        return
    with tempfile.TemporaryDirectory() as folder:
        if not (weights := os.environ.get("FROZENCAL_TEST_WEIGHTS")):
            weights = f"{folder}/weights.safetensors"
            write_weights(weights, fetch_weights(WeightsSpec("timm", "resnet18.a1_in1k")))
        encoder = load_encoder(weights, {"image_size": SIDE}, "cpu")
        draws = range(2 if quick else 20)
        header = ["Search", "Reported", "Fresh", "Within interval", "Target missed", "Answered"]
        if photos:
            print_table(
                f"Accuracy with hidden relatives, in {len(draws)} draws",
                ["Relatives", "Rows", *header],
                hidden_relatives(photos, encoder, draws),
            )
        if objects:
            rows = unseen_objects(objects, encoder, draws[:10])
            print_table("Accuracy on objects that were not seen", header, rows)
        if clean:
            seeds = range(1 if quick else 3)
            paths = [digit_folders(Path(folder, "digits")), *clean.split(os.pathsep)]
            print_table(
                f"Share of clean test images answered, over {len(seeds)} splits",
                ["Data", "Images", "No search", "Images", "Related", "Features", "Related"],
                (clean_data(path, encoder, seeds) for path in paths),
            )


if __name__ == "__main__":
    run(main)
