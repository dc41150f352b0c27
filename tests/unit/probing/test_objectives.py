from functools import partial

import pytest
import torch
from scipy import stats

from frozencal.probing import objectives
from frozencal.probing.logits import Batch, Logits, draw_mixup, overwrite_with_gradient
from frozencal.probing.objectives import Objective, load_objective, objective
from frozencal.probing.recipe import grid_points
from tests.unit.probing.formulas import EXAMPLE_GRIDS, plain_loss, true_and_margin

OPTIONS = {"detach_weights": True, "cmp_form": "complement", "fisher_scale": "sum"}


def random_logits(seed, classes=5, rows=24):
    generator = torch.Generator().manual_seed(seed)
    z = 3 * torch.randn(rows, classes, dtype=torch.float64, generator=generator)
    return z, torch.randint(classes, (rows,), generator=generator)


def both_paths(loss, z, y, points, recipe=None):
    """Mean losses, and gradients by autograd and by the sweep's kernel, of a stack of copies of z.

    The logits also stand in for the features, as if the head were the identity.
    """
    recipe = recipe or {}
    inputs = torch.nn.functional.pad(z, (0, 1), value=1.0)
    batch = Batch(y, 3, 4, recipe.get("detach_weights", False), inputs)
    columns = {key: z.new_tensor([[point[key]] for point in points]) for key in points[0]}
    losses = partial(loss.losses, params=columns, options=recipe)
    stacked = z.T.repeat(len(points), 1, 1).requires_grad_()
    means = losses(Logits(stacked, batch)).mean(1)
    means.sum().backward()
    fast = stacked.detach().clone()
    overwrite_with_gradient(fast, batch, losses)
    return means.detach(), stacked.grad.mT, fast.mT


def transcribed(name, z, y, params, recipe):
    leaf = z.clone().requires_grad_()
    if name == "mixup":
        loss = plain_loss(name, lambda mixed: mixed, leaf, y, params, recipe, 3, 4)
    else:
        loss = plain_loss(name, lambda _: leaf, z, y, params, recipe)
    loss.backward()
    return loss.detach(), leaf.grad


def test_every_built_in_objective_has_a_transcription():
    names = {name for name, value in vars(objectives).items() if isinstance(value, Objective)}
    assert names == EXAMPLE_GRIDS.keys()


@pytest.mark.parametrize("name", EXAMPLE_GRIDS)
@pytest.mark.parametrize("recipe", [{}, OPTIONS], ids=["default", "options"])
def test_loss_and_gradient_equal_the_formula(name, recipe):
    points = grid_points(EXAMPLE_GRIDS[name])
    for seed, classes in enumerate([2, 3, 10, 37]):
        z, y = random_logits(seed, classes)
        found = both_paths(load_objective(name), z, y, points, recipe)
        for params, loss, plain, fast in zip(points, *found, strict=True):
            expected_loss, expected = transcribed(name, z, y, params, recipe)
            torch.testing.assert_close(loss, expected_loss, rtol=1e-10, atol=1e-12)
            torch.testing.assert_close(plain, expected, rtol=1e-8, atol=1e-12)
            torch.testing.assert_close(fast, expected, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize(
    "name", [name for name in EXAMPLE_GRIDS if name not in ("fisher", "calshift")]
)
def test_one_models_logits_give_the_same_loss(name):
    z, y = random_logits(0)
    params = grid_points(EXAMPLE_GRIDS[name])[0]
    leaf = z.clone().requires_grad_()
    loss = load_objective(name).mean_loss(leaf, y, params, OPTIONS, seed=3, step=4)
    loss.backward()
    torch.testing.assert_close((loss, leaf.grad), transcribed(name, z, y, params, OPTIONS))


@pytest.mark.parametrize("name", EXAMPLE_GRIDS)
@pytest.mark.parametrize("size", [0, 17, 100])
def test_extreme_and_tied_logits_give_a_finite_loss_and_gradient(name, size):
    z = size * torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 3)
    y = torch.zeros(len(z), dtype=torch.int64)
    loss, plain, fast = both_paths(load_objective(name), z, y, grid_points(EXAMPLE_GRIDS[name]))
    assert loss.isfinite().all()
    assert plain.isfinite().all()
    torch.testing.assert_close(fast, plain, rtol=1e-3, atol=1e-4)


def test_a_power_of_the_deficit_is_safe_in_a_users_objective():
    @objective
    def mine(logits, gamma):
        return logits.true_class_deficit**gamma * logits.cross_entropy

    z, y = torch.tensor([[100.0, -100], [17, 0]]), torch.tensor([0, 0])
    assert all(each.isfinite().all() for each in both_paths(mine, z, y, [{"gamma": 0.5}]))


def test_the_kernel_follows_autograd_through_unusual_objectives():
    @objective
    def tangled(logits, tau):
        unused = logits.at(3).true_class
        adaptive = logits.at(1 + logits.confidence)  # a temperature with a gradient
        twice = logits.at(tau).at(1 + unused.detach())
        entropy = -(twice.probabilities * twice.log_probabilities).sum(1)
        return twice.weaker_rival + twice.margin * adaptive.cross_entropy + entropy + logits.lead

    _, plain, fast = both_paths(tangled, *random_logits(0), [{"tau": 2}, {"tau": 0.5}])
    assert plain.isfinite().all()
    torch.testing.assert_close(fast, plain)


def test_v2_equals_the_verbose_form_of_its_paper():
    z, y = random_logits(1, rows=200)
    leaf = z.clone().requires_grad_()
    true, margin = true_and_margin((leaf / 2).softmax(1), y)
    ce = torch.nn.functional.cross_entropy(leaf, y, reduction="none")
    verbose = (torch.minimum(1 - true, 1 - margin.clamp(0, 1)) ** 3 * ce).mean()
    verbose.backward()
    loss, _, fast = both_paths(objectives.v2, z, y, [{"gamma": 3, "tau": 2}])
    torch.testing.assert_close((loss[0], fast[0]), (verbose, leaf.grad))


def test_published_cmp_lowers_the_true_class():
    z = torch.tensor([[[0.0], [1], [-1]]], requires_grad=True)
    penalty = objectives.misalignment(Logits(z, Batch(torch.tensor([0]))))
    penalty.backward()
    assert penalty.item() == pytest.approx(0.368, abs=1e-3)
    assert z.grad.flatten().tolist() == pytest.approx([0.368, -0.368, 0], abs=1e-3)


def test_the_fisher_trace_is_the_expected_squared_score():
    x = torch.tensor([0.5, -2, 1], dtype=torch.float64)
    weights = random_logits(0, classes=3, rows=4)[0] / 3
    scores = torch.autograd.functional.jacobian(lambda w: (w @ x).log_softmax(0), weights)
    expected = (weights @ x).softmax(0) @ scores.square().sum((1, 2))
    logits = Logits((weights @ x)[None, :, None], Batch(torch.tensor([0]), inputs=x[None]))
    assert objectives.information(logits, "sum").item() == pytest.approx(expected)
    assert objectives.information(logits, "mean").item() == pytest.approx(expected / 12)


def test_mixup_draws_are_beta_distributed_and_pair_everyone():
    alphas, labels = torch.tensor([0.2, 0.5, 1, 4], dtype=torch.float64), torch.zeros(6)
    draws = [draw_mixup(alphas, Batch(labels, 0, step)) for step in range(3000)]
    for alpha, shares in zip(alphas.tolist(), torch.stack([d[0] for d in draws]).T, strict=True):
        assert stats.kstest(shares, stats.beta(alpha, alpha).cdf).statistic < 0.03
    assert all(sorted(partners.tolist()) == list(range(6)) for _, partners in draws)
    assert not torch.equal(draws[0][0], draw_mixup(alphas, Batch(labels, 1, 0))[0])
