"""Each few-shot head against its paper's recipe, written plainly."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from frozencal.features import Examples, FeatureSet, write_features
from frozencal.few_shot.built_in import ALPHAS, clap, gda, lp_plus_plus
from frozencal.few_shot.registry import FewShotTask, fit_few_shot_head
from frozencal.heads import Head, Heads, Run, read_heads, write_heads
from frozencal.registry import built_in
from frozencal.workflow.worker import run_stage

CLASSES, WIDTH, SCALE = 5, 24, 30.0
HEADS = list(built_in("few_shot_head"))
CENTRES, MISLEADING = np.random.default_rng(0).normal(size=(2, CLASSES, WIDTH))
TEXTS = (CENTRES + 2.5 * MISLEADING).astype(np.float32)
ZERO_SHOT = Head(
    Run(method="zero_shot", seed=0, shots=0),
    SCALE * TEXTS / np.linalg.norm(TEXTS, axis=1, keepdims=True),
    np.zeros(CLASSES, np.float32),
    unit_length=True,
    extras={"text_vectors": TEXTS},
)


def draw(per_class, seed, classes=CLASSES):
    """Features of any length, followed by middle features that no head may read."""
    labels = np.arange(classes).repeat(per_class)
    final = CENTRES[labels] + 1.2 * np.random.default_rng(seed).normal(size=(len(labels), WIDTH))
    values = np.hstack([final, np.full((len(labels), 3), np.nan)]).astype(np.float32)
    rows, names = np.arange(len(labels)), [*"abcde"]
    return FeatureSet(values, WIDTH, Examples([*map(str, rows)], labels, rows, rows, names))


def task_of(shots, seed, dtype=torch.float32):
    tensors = []
    for each in (draw(shots, seed), draw(4, seed + 100)):
        features = functional.normalize(torch.tensor(each.variant("1L"), dtype=dtype))
        tensors += [features, torch.tensor(each.examples.labels)]
    return FewShotTask(*tensors, torch.tensor(TEXTS, dtype=dtype), SCALE, seed)


def fit(method, shots, validation, **options):
    return fit_few_shot_head(ZERO_SHOT, shots, validation, Run(method=method, seed=1), **options)


def accuracy(head):
    test = draw(100, 9)
    return (head.logits(test.values).argmax(1) == test.examples.labels).mean()


@pytest.mark.parametrize("shots", [4, 6], ids=["fewer than columns", "more"])
@pytest.mark.parametrize("seed", range(3))
def test_gda_is_its_formula_with_the_first_best_alpha(seed, shots):
    task = task_of(shots, seed)
    x, y, val = (each.numpy() for each in (task.features, task.labels, task.val_features))
    means = np.stack([x[y == label].mean(0) for label in range(CLASSES)])
    covariance = np.cov((x - means[y]).T)
    shrunk = (len(x) - 1) * covariance + covariance.trace() * np.eye(WIDTH)
    precision = WIDTH * np.linalg.inv(shrunk)
    gaussian = val @ precision @ means.T - np.diag(means @ precision @ means.T) / 2
    mixes = [val @ ZERO_SHOT.weight.T + alpha * gaussian for alpha in ALPHAS]
    best = np.argmax([(mix.argmax(1) == task.val_labels.numpy()).sum() for mix in mixes])
    np.testing.assert_allclose(gda(task)(task.val_features), mixes[best], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_lp_plus_plus_equals_a_loop_with_autograd(seed):
    task = task_of(4, seed, torch.float64)
    x, y, texts = task.features, task.labels, task.unit_texts
    weight = torch.stack([x[y == label].sum(0) for label in range(CLASSES)]).requires_grad_()
    bias = x.new_zeros(CLASSES).requires_grad_()
    blend = x.new_full([CLASSES], 250 * (x * texts[y]).sum(1).mean()).requires_grad_()
    optimiser = torch.optim.SGD(
        [weight, bias], 4 * len(x) / torch.linalg.eigvalsh(x.T @ x)[-1], 0.9
    )
    blender = torch.optim.SGD([blend], len(x) / (4 * ((x @ texts.T) ** 2).sum(0).max()))

    def logits(features):
        return features @ weight.T + bias + blend * (features @ texts.T)

    most, expected = 0, None
    for step in range(1, 301):
        optimiser.zero_grad()
        blender.zero_grad()
        functional.cross_entropy(logits(x), y).backward()
        optimiser.step()
        if step % 10 == 0:
            blender.step()
        found = logits(task.val_features).detach()
        if (right := (found.argmax(1) == task.val_labels).sum()) >= most:
            most, expected = right, found
    torch.testing.assert_close(lp_plus_plus(task)(task.val_features), expected, atol=1e-6, rtol=0)


def test_clap_equals_a_loop_with_torchs_optimiser_and_reads_no_validation():
    task = task_of(4, 0, torch.float64)
    x, y, start = task.features, task.labels, task.text_vectors
    vectors = start.clone().requires_grad_()
    sure = (SCALE * x @ functional.normalize(start).T).softmax(1)
    lambdas = torch.stack([sure[y == label, label].mean() for label in range(CLASSES)])
    optimiser = torch.optim.SGD([vectors], 0.1, 0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300)
    for _ in range(300):
        loss = functional.cross_entropy(SCALE * x @ functional.normalize(vectors).T, y)
        optimiser.zero_grad()
        (loss + (lambdas * ((vectors - start) ** 2).sum(1)).mean()).backward()
        optimiser.step()
        schedule.step()
    found = clap(replace(task, val_features=None, val_labels=None)).weight
    torch.testing.assert_close(found, SCALE * functional.normalize(vectors.detach()))


@pytest.mark.parametrize("method", HEADS)
def test_shots_improve_on_poor_names_and_a_fit_repeats(method):
    head, again = (fit(method, draw(8, 1), draw(4, 2)) for _ in range(2))
    assert accuracy(head) > accuracy(ZERO_SHOT) + 0.05
    assert np.array_equal(head.weight, again.weight)


@pytest.mark.parametrize("method", HEADS)
def test_one_shot_and_a_class_without_any_still_beat_chance(method):
    head = fit(method, draw(1, 1, CLASSES - 1), draw(4, 2))
    assert not np.allclose(head.weight, ZERO_SHOT.weight)
    assert accuracy(head) > 1.5 / CLASSES


@pytest.mark.parametrize("method", HEADS)
def test_new_classes_keep_their_zero_shot_rows(method):
    head = fit(method, draw(4, 1, 3), draw(4, 2, 3), base_classes=True)
    assert np.array_equal(head.weight[3:], ZERO_SHOT.weight[3:])
    assert not head.bias[3:].any()
    assert not np.allclose(head.weight[:3], ZERO_SHOT.weight[:3])


def test_the_example_in_the_docs_runs_as_a_cell(tmp_path, request):
    page = (request.config.rootpath / "docs/extending.md").read_text()
    (example,) = (block for block in page.split("```")[1::2] if "@few_shot_head" in block)
    (tmp_path / "mine.py").write_text(example.removeprefix("python"))
    for name, each in {"train": draw(8, 1), "val": draw(4, 2)}.items():
        write_features(tmp_path / name, each.values, WIDTH, each.examples)
    write_heads(tmp_path / "zero_shot", Heads([ZERO_SHOT], [*"abcde"]))
    files = {name: str(tmp_path / name) for name in ("train", "val", "zero_shot")}
    run = {"method": "prototypes", "params": {"share": 0.9}, "shots": 8, "seed": 1}
    arguments = files | run | {"base_classes": False, "plugin": str(tmp_path / "mine.py")}
    run_stage("few_shot_cell", str(tmp_path / "heads"), 1, arguments)
    (head,) = read_heads(tmp_path / "heads").heads
    assert head.run == Run(**run)
    assert accuracy(head) > accuracy(ZERO_SHOT) + 0.05
