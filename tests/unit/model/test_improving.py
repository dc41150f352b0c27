"""After the first model: checking it, what to label next, and whether a new one is better."""

import json
import os
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import frozencal
from frozencal.data.reading import list_labelled
from frozencal.model.comparing import paired_change
from frozencal.model.memory import after_learning, group_ids
from frozencal.model.replacement import describe_replacement
from tests.unit.model import made_up
from tests.unit.model.test_commands import run

pytestmark = pytest.mark.filterwarnings("ignore::frozencal.findings.FindingWarning")

NAMES = np.array(made_up.CLASSES, object)
ROWS = made_up.features(600, seed=7)
X, Y = ROWS.values, NAMES[ROWS.examples.labels]


@pytest.fixture(scope="module")
def model():
    return made_up.model()


def blunted(model, noise=2.0):
    weight = model.head.weight.copy()
    weight[:, 3:6] += noise * np.eye(3, dtype=np.float32) * 2
    return replace(model, head=replace(model.head, weight=weight))


# evaluate


def test_classes_that_the_model_lacks_are_counted_apart_and_can_fail_the_check(model):
    labels = np.where(np.arange(600) < 100, "dgo", Y)
    found = model.evaluate(features=X, labels=labels)
    alone = model.evaluate(features=X[100:], labels=Y[100:])
    answered = (~model.predict(features=X[:100])["abstain"]).sum()
    assert (found.assessment, found.scores, alone.misses) == (alone.assessment, alone.scores, [])
    assert (found.other_classes.alone.images, found.other_classes.alone.wrong) == (100, answered)
    assert f'"dgo" (did you mean "dog"?). It answered {answered} of them' in str(found)
    assert len(found.misses) == 1


def test_a_check_without_an_image_of_the_models_own_classes_fails(model):
    found = model.evaluate(features=-X[:50], labels=[7] * 50)
    assert (found.assessment, found.other_classes.alone.answered) == (None, 0)
    assert found.misses == ["no image is of its own classes"]
    assert "50 images are of classes that the model lacks" in str(found)


def test_a_domain_that_misses_is_named_though_the_whole_meets_the_target():
    model, labels = made_up.model(target_error=0.12), Y.copy()
    labels[:20] = NAMES[(ROWS.examples.labels[:20] + 1) % 3]
    found = model.evaluate(features=X, labels=labels, domains=["ward"] * 40 + ["lab"] * 560)
    assert found.domains["lab"] == model.evaluate(features=X[40:], labels=Y[40:]).assessment
    assert found.assessment.error < 0.12
    assert found.misses == ['over 12% of its answers are wrong in the domain "ward"']
    assert 'It misses the target in "ward".' in str(found)
    with pytest.raises(frozencal.InputError, match="one entry for each"):
        model.evaluate(features=X, labels=Y, domains=["ward"])


def test_answering_nothing_and_losing_a_class_are_misses(model):
    mute = replace(model)
    mute.threshold = None
    assert mute.evaluate(features=X, labels=Y).misses == ["it answered nothing"]
    catching = made_up.model(catch={"eel": 0.95}, target_error=0.3)
    found = catching.evaluate(features=X, labels=np.where(np.arange(600) < 40, "eel", Y))
    assert found.misses == ['it caught under 95% of "eel"']
    found = catching.evaluate(features=X[Y != "eel"], labels=Y[Y != "eel"])
    assert found.misses == ['no image is of "eel", so its catch cannot be checked']


def test_other_images_of_a_group_that_the_model_learnt_from_do_not_count(model):
    groups = np.array([f"p{row}" for row in range(300)] + [str(row) for row in range(300)])
    # Equal names count only under the same label, and never if they are bare numbers.
    learnt = group_ids(groups[100:], [*Y[100:200], *["other"] * 100, *Y[300:]])
    knowing = after_learning(model, learnt[learnt != 0])
    assert knowing.evaluate(features=X, labels=Y, groups=groups).assessment.images == 500


def test_the_check_finds_domain_folders_and_exits_on_a_miss(cnn_model, photos, tmp_path, capsys):
    for file in photos.glob("*/*"):
        is_far = file.name.startswith("p1")
        label = "dog" if is_far and file.parent.name == "cat" else file.parent.name
        (folder := tmp_path / ("far" if is_far else "near") / label).mkdir(0o777, True, True)
        shutil.copy(file, folder)
    run("evaluate", cnn_model, tmp_path / "near", "--check")
    capsys.readouterr()
    with pytest.raises(SystemExit, match=r'check failed.*domain "far"'):
        run("evaluate", cnn_model, tmp_path, "--check", "--json", "--no-find-relatives")
    domains = json.loads(capsys.readouterr().out)["domains"]
    assert {name: each["images"] for name, each in domains.items()} == {"far": 33, "near": 27}


# compare


@pytest.mark.parametrize("copies", [1, 4])
def test_paired_intervals_hold_the_true_change(copies):
    random, held = np.random.default_rng(0), []
    for _ in range(300):
        luck, other = random.random((2, 150)).repeat(copies, axis=1)
        hits, counted = np.array([luck < 0.1, luck < 0.2]), np.array([other < 0.6, other < 0.9])
        change = paired_change(hits, counted, np.arange(150).repeat(copies))
        held.append(change.low <= 0.1 <= change.high)
    assert 0.92 < np.mean(held) < 0.99


def test_a_few_rows_that_all_agree_prove_nothing():
    for rows in range(1, 5):
        hits = np.array([[False] * rows, [True] * rows])
        assert paired_change(hits, np.ones_like(hits), np.arange(rows)).higher is None


def test_the_better_model_is_named_whichever_comes_first(model):
    found = frozencal.compare(blunted(model), model, features=X, labels=Y)
    assert (found.better, found.images) == ("new", 600)
    assert found.accuracy.new == model.evaluate(features=X, labels=Y)["accuracy"]
    assert found.wrong.old == blunted(model).evaluate(features=X, labels=Y).assessment.error
    assert "The new model is better" in str(found)
    assert frozencal.compare(model, blunted(model), features=X, labels=Y).better == "old"
    assert frozencal.compare(model, model, features=X, labels=Y).better is None


def test_a_gain_that_luck_in_training_could_give_names_no_winner(model):
    few = replace(model, reference=model.reference[:3], held_out=model.held_out.take(np.arange(3)))
    found = frozencal.compare(blunted(few, 1.5), few, features=X, labels=Y)
    assert (found.accuracy.higher, found.better) == ("new", None)
    assert frozencal.compare(blunted(model, 1.5), model, features=X, labels=Y).better == "new"


def test_a_more_accurate_model_is_not_better_if_it_is_mute_or_unsafe(model):
    cautious, new = blunted(model), replace(model)
    cautious.threshold = 0.995
    for threshold in (None, 0):
        new.threshold = threshold
        found = frozencal.compare(cautious, new, features=X, labels=Y)
        assert (found.accuracy.higher, found.better) == ("new", None)


def test_rows_that_either_model_learnt_from_are_left_out():
    """Without the flag there is no reference, so this is by memory alone."""
    old, new = (
        made_up.model(train=made_up.features(300, seed), unfamiliar_rate=None) for seed in (11, 12)
    )
    sets = [ROWS, made_up.features(300, 11), made_up.features(300, 12), made_up.features(600, 2)]
    values = np.concatenate([each.values for each in sets])
    labels = np.concatenate([each.examples.labels for each in sets])
    found = frozencal.compare(old, new, features=values, labels=labels)
    assert found == frozencal.compare(old, new, features=X, labels=Y)
    with pytest.raises(frozencal.InputError, match="learnt from each of these"):
        frozencal.compare(old, new, features=values[600:1200], labels=labels[600:1200])


def test_a_model_without_a_memory_can_lose_but_not_win(model):
    def better(old, new, **keys):
        return frozencal.compare(old, new, features=X, labels=Y, **keys).better

    earlier = replace(model, learnt_from=None)
    assert better(earlier, blunted(model)) is None
    assert better(earlier, blunted(model), find_relatives=False) == "old"
    assert better(blunted(earlier), model) == "new"


def test_models_of_other_features_and_classes_are_compared_by_class_name(model):
    train = made_up.features(200, seed=8)
    known = train.examples.labels > 0
    labels = np.char.upper(NAMES[train.examples.labels[known]].astype(str))
    old = frozencal.CalibratedProbe(methods="lda").fit(train.values[known, :20], labels)
    found = frozencal.compare(old, model, features={"old": X[:, :20], "new": X}, labels=Y)
    assert found.accuracy.old == np.mean(np.char.lower(old.predict(X[:, :20]).astype(str)) == Y)
    assert f"old model lacks the class of {(Y == 'cat').sum()}" in str(found)
    with pytest.raises(frozencal.InputError, match="For the old model: features has shape"):
        frozencal.compare(old, model, features=X, labels=Y)


def test_models_of_cases_are_checked_and_compared_by_case(model):
    def cases(seed):
        rows = made_up.features(600, seed)
        order = np.argsort(rows.examples.labels, kind="stable")
        labels = NAMES[rows.examples.labels[order]]
        groups = [f"{label}{row // 3}" for row, label in enumerate(labels)]
        return {"features": rows.values[order], "labels": labels, "groups": groups}

    old, new = (
        each.recalibrate(**cases(20), answer_for="group") for each in (blunted(model, 5), model)
    )
    given = cases(21)
    count = len(set(given["groups"]))
    found = frozencal.compare(old, new, **given)
    assert (found.better, found.images) == ("new", count)
    card = new.evaluate(**given, domains=given["labels"])
    assert found.accuracy.new == card["accuracy"]
    assert card.domains["eel"].images == len({g for g in given["groups"] if "eel" in g})
    with pytest.raises(frozencal.InputError, match="do not pair up"):
        frozencal.compare(model, new, **given)


def test_a_replacement_is_judged_on_the_test_images_that_both_had(model, tmp_path):
    def tested(ids, labels, predicted, **changes):
        nothing = np.zeros(len(ids), int)
        return replace(
            model, tested=np.column_stack([ids, labels, ids, predicted, nothing]), **changes
        )

    ids = np.arange(100)
    old = tested(ids, ids % 3, np.where(ids < 40, ids + 1, ids) % 3)
    folder, later = old.save(tmp_path / "pets"), np.arange(10, 130)
    labels = np.where(later == 99, 1, later % 3)
    renumbered = {"classes": model.classes[::-1]}
    told = describe_replacement(folder, tested(later, 2 - labels, 2 - labels, **renumbered))
    assert "changed (30 added, 10 removed, 1 relabelled)" in told
    assert "On 90 images" in told
    assert "65.6%  100.0%" in told
    assert describe_replacement(folder, old) == describe_replacement(tmp_path / "none", old) == ""
    assert "no record" in describe_replacement(model.save(tmp_path / "earlier"), old)


# suggest


def test_suggestions_are_unsure_and_no_near_copies_of_each_other_or_of_labelled_rows(model):
    random, labelled = np.random.default_rng(0), made_up.features(300, 1).values
    originals = np.concatenate([np.tile(X[:200], (3, 1)), labelled])
    pool = originals + random.normal(0, 0.05, originals.shape)
    chosen = model.suggest(features=pool, count=30)
    assert len(set(chosen.index % 200)) == 30
    assert chosen.index.max() < 600
    assert chosen["confidence"].mean() < model.predict(features=pool)["confidence"].mean() - 0.03
    assert list(chosen["guess"]) == list(model.predict(features=pool[chosen.index])["label"])
    assert list(model.suggest(features=pool, count=10).index) == list(chosen.index[:10])
    assert len(model.suggest(features=X[:1].repeat(50, axis=0))) == 1
    assert model.suggest(features=made_up.features(600, 2).values).empty


@pytest.mark.parametrize("count", [0, 2.5, True])
def test_a_count_is_a_whole_number(model, count):
    with pytest.raises(frozencal.InputError, match="count must be"):
        model.suggest(features=X, count=count)


def test_the_table_reads_back_from_where_it_lies_and_is_never_replaced(cnn_model, tmp_path, capsys):
    names, table = ["=1+1.png", "# é.png", " a,b.png", "../other/c.png"], tmp_path / "new/next.csv"
    for folder in ("new", "other"):
        (tmp_path / folder).mkdir()
    for number, name in enumerate([*names, os.fsdecode(b"\xff.png")]):
        Image.new("RGB", (40, 40), ("white", "black", "yellow", "cyan", "red")[number]).save(
            table.parent / name
        )
    (tmp_path / "new/broken.png").write_text("no picture")
    command = "suggest", cnn_model, table.parent, tmp_path / "other", "--output", table

    warnings.simplefilter("always")
    run(*command)

    assert "broken.png is left out" in capsys.readouterr().err
    pd.read_csv(table).assign(label="cat").to_csv(table, index=False)
    found = sorted(map(os.path.realpath, list_labelled(table).paths))
    assert found == sorted(os.path.realpath(table.parent / name) for name in names)
    with pytest.raises(SystemExit, match="--overwrite"):
        run(*command)
    assert set(pd.read_csv(table)["label"]) == {"cat"}
