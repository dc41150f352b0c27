"""Related rows of a dataset share a split and a fold, or count in no score."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from frozencal.data.manifest import select_rows
from tests.related import burst, cases, clip, is_same_grouping, near_copies, scene
from tests.unit.data.examples import built, refusal
from tests.warned import codes, fields_of

pytestmark = pytest.mark.usefixtures("workdir")


def write_views(views_of, count, name_of):
    """Returns the case of each file. Even cases are cats."""
    random, case_of = np.random.default_rng(0), {}
    for case in range(count):
        for view, pixels in enumerate(views_of(scene(random), random)):
            name = name_of(["cat", "dog"][case % 2], case, view)
            Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(f"photos/{name}", "PNG")
            case_of[name] = case
    return case_of


def nameless(label, case, view):
    return f"{label}/{(case * 31 + view) * 7919 % 100_003}.png"


def halves(pixels, random):
    """Views that are too unlike each other to be relatives by their look alone."""
    for _ in range(3):
        yield np.hstack([pixels[:, :28], scene(random)[:, 28:]])


def assert_kept_together(manifest, case):
    assert (manifest.rows.groupby(case)[["split", "fold"]].nunique() == 1).all(axis=None)
    assert is_same_grouping(manifest.examples().groups, case)
    assert "relatives_grouped" in codes(manifest.warnings)


@pytest.mark.parametrize("views_of", [near_copies, burst, clip])
def test_images_whose_names_say_nothing_are_kept_together(views_of):
    case_of = write_views(views_of, 30, nameless)
    manifest = built(folder="photos")
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))
    assert len(set(built(folder="photos", find_relatives=False).examples().groups)) == len(case_of)


def test_names_whose_words_run_together_are_a_clue_too():
    case_of = write_views(halves, 60, "{0}/{0}{1:03}aug{2}.png".format)
    manifest = built(folder="photos")
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))


def test_eight_clips_of_fifteen_frames():
    case_of = write_views(lambda *given: clip(*given, 15), 8, "{}/clip{}/frame{:04}.jpg".format)
    manifest = built(folder="photos")
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))


def test_classes_of_one_clip_cannot_be_split():
    write_views(lambda *given: clip(*given, 16), 2, lambda label, _, view: f"{label}/{view}.png")
    message = refusal(built, folder="photos")
    assert "32 examples in 2 groups" in message
    assert "`find_relatives: false`" in message
    for number, path in enumerate(sorted(Path("photos").glob("*/*"))):
        moved = Path("given", "train" if number % 4 else "test", *path.parts[1:])
        moved.parent.mkdir(parents=True, exist_ok=True)
        path.rename(moved)
    assert "Most test examples have a relative" in refusal(built, folder="given")


def test_a_held_out_domain_is_scored_without_relatives_of_the_others():
    x, y, _ = cases([1] * 200, np.random.default_rng(0))
    x[100:130] = x[:30] + 0.01
    np.savez("f.npz", x=x, y=y, domain=np.repeat(["a", "b"], 100))
    manifest = built(features="f.npz")
    scored = select_rows(manifest, splits=["train", "val", "test"], domains=["b"], unseen=True)
    learnt = set(np.flatnonzero(manifest.rows["split"][:30] != "test") + 100)
    assert set(scored.rows["row"]) == set(range(100, 200)) - learnt
    assert fields_of(scored.warnings, "relatives_not_scored")["count"] == len(learnt) > 15


NAMES = {
    "folders": "{}/visit{}/{}.png".format,
    "numbered": "{}/patient{}_{}.png".format,
    "suffix": lambda label, case, view: f"{label}/a{case}{['', '_aug1', '_flip_h'][view]}.png",
    "prefix": lambda label, case, view: f"{label}/{['', 'aug_1_', 'rot90_'][view]}a{case}.png",
    "exported": lambda label, case, view: (
        f"{label}/{'my_' * (case % 7)}a{case}_jpg.rf.{case * 3 + view:032x}.jpg"
    ),
}


@pytest.mark.parametrize("style", NAMES)
def test_names_group_images_that_are_somewhat_alike(style):
    case_of = write_views(halves, 40, NAMES[style])
    manifest = built(folder="photos")
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))


def test_names_make_no_groups_of_images_that_are_unrelated():
    write_views(lambda _, random: [scene(random) for _ in range(3)], 40, NAMES["suffix"])
    manifest = built(folder="photos")
    assert (len(set(manifest.examples().groups)), manifest.warnings) == (120, [])


def test_plain_colours_are_unrelated():
    write_views(lambda pixels, _: [np.tile(pixels[0, 0], (8, 8, 1))], 60, nameless)
    assert set(built(folder="photos").rows["family"]) == {""}


def test_a_camera_traps_column_of_bursts_is_found_among_its_others():
    case_of = write_views(halves, 40, nameless)
    lines = (f"{case % 2},{name},{case % 3},s{case}\n" for name, case in case_of.items())
    Path("t.csv").write_text("category_id,file_name,location,seq_id\n" + "".join(lines))
    manifest = built(table="t.csv", root="photos", columns={"label": "category_id"})
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))
    assert len(set(built(folder="photos").examples().groups)) > 60


def test_copies_across_given_splits_count_in_no_score():
    def name_of(label, case, view):
        split = "test" if case < 10 or (case < 20 and view) else "train"
        split = "val" if case >= 36 or (case >= 32 and view) else split
        return f"{split}/{label}/{case}{'_aug' * bool(view)}{view or ''}.png"

    case_of = write_views(near_copies, 40, name_of)
    manifest = built(folder="photos")
    by_split = manifest.rows["id"].map(case_of).groupby(manifest.rows["split"]).agg(set)
    assert (by_split["test"], by_split["val"]) == ({*range(10)}, {*range(36, 40)})
    assert fields_of(manifest.warnings, "relatives_not_scored")["count"] == 20
    assert fields_of(manifest.warnings, "relatives_moved_to_train")["count"] == 8
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))


def test_a_test_split_of_copies_stops_and_either_key_goes_on():
    case_of = write_views(
        near_copies, 24, lambda *given: ("train/" if given[2] else "test/") + nameless(*given)
    )
    message = refusal(built, folder="photos")
    assert "Most test examples have a relative, such as a copy, outside test (24)" in message
    assert "`resplit: true`" in message
    assert "`find_relatives: false`" in message
    manifest = built(folder="photos", resplit=True)
    assert_kept_together(manifest, manifest.rows["id"].map(case_of))
    assert (built(folder="photos", find_relatives=False).rows["split"] == "test").sum() == 24


@pytest.mark.parametrize("noise", [0.2, 1.2])
def test_a_third_of_the_patients_have_five_like_rows(noise):
    values, labels, case = cases([5, 1, 1] * 50, np.random.default_rng(0), noise=noise)
    ids = [f"patient{each}_{row}" for row, each in enumerate(case)]
    np.savez("f.npz", x=values, y=labels, id=ids)
    assert_kept_together(built(features="f.npz"), case)


@pytest.mark.parametrize("noise", [0.2, 1.2])
def test_five_slides_a_case_in_a_table_of_features(noise):
    values, labels, case = cases([5] * 60, np.random.default_rng(0), noise=noise)
    table = pd.DataFrame(values).add_prefix("f")
    table.assign(case_id=case, slide_id=range(300), label=labels).to_csv("f.csv", index=False)
    assert_kept_together(built(features="f.csv"), case)


def test_equal_feature_rows_in_two_splits_count_in_no_score():
    x, y, _ = cases([1] * 200, np.random.default_rng(0))
    np.savez("f.npz", train_x=x[:150], train_y=y[:150], test_x=x[100:], test_y=y[100:])
    manifest = built(features="f.npz")
    assert manifest.rows.query("split == 'test'")["row"].tolist() == [*range(200, 250)]
    assert codes(manifest.warnings) == ["relatives_not_scored"]


def test_even_one_copy_or_near_copy_in_a_given_split_counts_in_no_score():
    x, y, _ = cases([1] * 400, np.random.default_rng(0))
    x[200], x[201] = x[0], x[1] + 0.01
    np.savez("f.npz", train_x=x[:200], train_y=y[:200], test_x=x[200:], test_y=y[200:])
    assert built(features="f.npz").rows.query("split == 'test'")["row"].tolist() == [
        *range(202, 400)
    ]


def test_given_groups_stay_as_written_and_relatives_join_them():
    values, labels, case = cases([4] * 50, np.random.default_rng(0))
    slides = np.arange(200) // 2
    np.savez("f.npz", x=values, y=labels, group=slides)
    manifest = built(features="f.npz")
    assert_kept_together(manifest, case)
    assert manifest.rows["group"].tolist() == list(map(str, slides))


def test_test_rows_have_no_say_in_the_families_of_the_others():
    """Each test row lies halfway between two training rows, and is a relative of both."""
    x, y, _ = cases([2] * 100, np.random.default_rng(0), width=300, noise=0.9)
    fresh, made = np.random.default_rng(1).normal(size=(200, 300)), []
    for test_x in (fresh, np.vstack([(x[::2] + x[1::2]) / 2, fresh[100:]])):
        np.savez("f.npz", train_x=x, train_y=y, test_x=test_x, test_y=np.arange(200) % 2)
        made.append(built(features="f.npz").rows)
    assert [len(rows) for rows in made] == [400, 300]
    assert made[0][:200].equals(made[1][:200])


def test_repeated_predictions_are_not_cut_in_two():
    logits, _, case = cases([3] * 100, np.random.default_rng(0), width=10, noise=0)
    order = np.random.default_rng(0).permutation(300)
    np.savez("p.npz", logits=logits[order], y=logits.argmax(axis=1)[order])
    assert_kept_together(built(predictions="p.npz"), case[order])
