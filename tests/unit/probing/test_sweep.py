import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from frozencal.probing import sweep as stack_module
from frozencal.probing.objectives import objective
from frozencal.probing.sweep import Configuration, Stack, retrain, sweep
from tests.unit.probing.formulas import EXAMPLE_GRIDS
from tests.unit.probing.plain import (
    configurations_of,
    plain_run,
    problem_of,
    write_blobs,
    write_set,
)

EVERY_METHOD = [each for method in EXAMPLE_GRIDS for each in configurations_of(method, [0.05])]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("blobs"))


def assert_same(found, expected, tolerance=1e-9):
    for one, other in zip(found, expected, strict=True):
        assert (one.epoch, one.epochs_run) == (other.epoch, other.epochs_run)
        assert one.scores == pytest.approx(other.scores, abs=tolerance)


def assert_equals_plain_loop(problem, configurations):
    outcomes = sweep(problem, configurations)
    retrained = retrain(problem, configurations, [outcome.epoch for outcome in outcomes])
    for each, outcome, (head, again) in zip(configurations, outcomes, retrained, strict=True):
        epoch, epochs_run, scores, plain_head = plain_run(problem, each)
        assert (outcome.epoch, outcome.epochs_run) == (epoch, epochs_run)
        assert outcome.scores == pytest.approx(scores, abs=1e-9)
        assert again == pytest.approx(scores, abs=1e-9)
        np.testing.assert_allclose(head, plain_head, atol=1e-8)
    return outcomes


@pytest.mark.parametrize("method", EXAMPLE_GRIDS)
def test_the_sweep_equals_a_plain_adam_loop(files, method):
    outcomes = assert_equals_plain_loop(problem_of(files), configurations_of(method))
    assert min(outcome.epochs_run for outcome in outcomes) < 8, "nothing stopped early"


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("v1", {"detach_weights": True, "select_on": "nll"}),
        (
            "calshift",
            {"options": {"cmp_form": "complement", "fisher_scale": "sum"}, "select_on": "brier"},
        ),
        ("focal", {"fold": 1, "batch_size": 65, "weight_decay": 0.1}),
    ],
)
def test_options_equal_the_plain_loop_too(files, method, changes):
    assert_equals_plain_loop(problem_of(files, **changes), configurations_of(method))


def test_a_head_does_not_depend_on_its_neighbours(files, monkeypatch):
    problem = problem_of(files)
    alone = [sweep(problem, [each])[0] for each in EVERY_METHOD]
    assert_same(sweep(problem, EVERY_METHOD[::-1])[::-1], alone)
    monkeypatch.setattr(stack_module, "CPU_BLOCK", 1500)
    monkeypatch.setattr(stack_module, "CPU_TILE", 1)
    assert_same(sweep(problem, EVERY_METHOD), alone)


@pytest.fixture
def stack_sizes(monkeypatch):
    """How many heads each epoch trained."""
    sizes, train_epoch = [], Stack.train_epoch
    monkeypatch.setattr(
        Stack, "train_epoch", lambda self: (sizes.append(len(self.weights)), train_epoch(self))
    )
    return sizes


def test_stopped_heads_leave_the_stack(files, stack_sizes):
    outcomes = sweep(problem_of(files), EVERY_METHOD)
    assert stack_sizes[-1] < stack_sizes[0]
    assert sum(stack_sizes) == sum(outcome.epochs_run for outcome in outcomes)


def test_a_memory_budget_splits_the_stack(files, stack_sizes):
    problem, configurations = problem_of(files), configurations_of("mixup")
    split = sweep(problem, configurations, memory_mb=0.004)
    assert max(stack_sizes) == 2
    assert_same(split, sweep(problem, configurations))


def test_running_out_of_memory_shrinks_the_stack(files, monkeypatch):
    problem, configurations = problem_of(files), configurations_of("mixup", [0.01, 0.05, 0.2])
    expected, validate, room = sweep(problem, configurations), Stack.validate, 2

    def cramped(self):
        if len(self.weights) > room and self.epoch == 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return validate(self)

    monkeypatch.setattr(Stack, "validate", cramped)
    assert_same(sweep(problem, configurations), expected)
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        sweep(problem, configurations)


def test_a_diverged_head_is_recorded_and_harms_no_other(files):
    @objective
    def fragile(logits, poison):
        return logits.cross_entropy * (poison if logits.batch.step > 3 else 1)

    problem = problem_of(files)
    heads = [Configuration(fragile, {"lr": 0.01, "poison": value}) for value in (math.nan, 1)]
    broken, sound = sweep(problem, heads)
    assert (broken.diverged, broken.epoch, broken.epochs_run) == (True, 0, 2)
    assert np.isnan(list(broken.scores.values())).all()
    assert_same([sound], sweep(problem, configurations_of("ce", [0.01])))


def test_an_equal_score_is_no_improvement(files):
    (outcome,) = sweep(problem_of(files), configurations_of("ce", [0.0]))
    assert (outcome.epoch, outcome.epochs_run) == (1, 3)


def test_seeds_differ_unless_an_epoch_is_one_batch(files):
    def run(seed, size):
        return sweep(problem_of(files, seed=seed, batch_size=size), configurations_of("v1"))

    assert run(1, 2048) == run(2, 2048)
    assert run(1, 40) == run(1, 40) != run(2, 40)


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()")),
        pytest.param("mps", marks=pytest.mark.skipif("not torch.backends.mps.is_available()")),
    ],
)
def test_float32_on_each_device_follows_float64(tmp_path, device):
    def heads(dtype, device):
        files = write_blobs(tmp_path, (700, 2100), 48, 10, dtype)  # large enough for oneDNN
        problem = problem_of(files, batch_size=300, device=torch.device(device))
        return retrain(problem, EVERY_METHOD, [1] * len(EVERY_METHOD))

    pairs = zip(heads(np.float32, device), heads(np.float64, "cpu"), strict=True)
    for (head, scores), (exact_head, exact_scores) in pairs:
        np.testing.assert_allclose(head, exact_head, atol=1e-3)
        assert scores == pytest.approx(exact_scores, abs=2e-3)


@pytest.mark.filterwarnings("ignore:.*fused Adam")  # its trial needs values
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_epoch_never_reads_from_the_device(tmp_path, monkeypatch, precision):
    """Tensors on the meta device hold no values, so any wait for one would raise."""
    multiplied = set()

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten.mm.default:
                multiplied.add(args[0].dtype)
            return function(*args, **(kwargs or {}))

    files = write_blobs(tmp_path, (40, 10), dtype=np.float32)
    problem = problem_of(files, device=torch.device("meta"), precision=precision)
    stack = Stack(problem, EVERY_METHOD, heads_at_once=100)
    with Products():
        stack.train_epoch()
    assert problem.train.features.is_meta
    assert multiplied == {getattr(torch, precision)}
    assert stack.weights.dtype == torch.float32


@pytest.mark.parametrize("in_hardware", [False, True])
def test_a_cpu_multiplies_in_bfloat16_only_if_it_can(tmp_path, monkeypatch, in_hardware):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": in_hardware})
    files, configurations = write_blobs(tmp_path, dtype=np.float32), configurations_of("ce", [0.01])
    exact, rounded = (
        retrain(problem_of(files, precision=precision), configurations, [2])[0][0]
        for precision in ("float32", "bfloat16")
    )
    np.testing.assert_allclose(rounded, exact, atol=5e-3)
    assert np.array_equal(rounded, exact) != in_hardware


@pytest.mark.parametrize("seed", range(3))
def test_ece_keeps_no_far_less_accurate_epoch_but_by_the_papers_rule(tmp_path, seed):
    """A large constant in the features makes Adam's first steps throw the logits about."""
    random = np.random.default_rng(seed)
    labels = random.integers(5, size=400)
    values = random.normal(size=(5, 64))[labels] / 2 + random.normal(size=(400, 64)) + 4
    file = write_set(tmp_path / "set", values, labels, classes=5)
    grid = configurations_of("ce", np.geomspace(1e-3, 3e-2, 8))

    def largest_gap(guard_accuracy):
        recipe = {"batch_size": 200, "epochs": 25, "patience": 5, "guard_accuracy": guard_accuracy}
        trials = sweep(problem_of([file, file], **recipe), grid)
        return max(each.peak_accuracy - each.scores["accuracy"] for each in trials)

    assert largest_gap(True) < 0.0301 < largest_gap(False)
