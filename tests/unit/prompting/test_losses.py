import itertools

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from frozencal.prompting.coop import fisher_estimate, symmetric_loss
from frozencal.prompting.prompts import PromptEncoder, context_prompts, initial_context
from tests.unit.prompting.plain import PlainPrompts, loss_of

NAMES = ["cat", "great white shark", "pickup truck"]
LAMBDAS = {"lambda1": 0.4, "lambda2": 0.7}


def random_values(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def mean_estimate(logits, parameters):
    """The estimate's expectation, over every pattern of signs."""
    patterns = torch.tensor([*itertools.product([-1.0, 1.0], repeat=logits.numel())])
    estimates = [fisher_estimate(logits, parameters, signs.view_as(logits)) for signs in patterns]
    return torch.stack(estimates).mean()


def assert_same_with_gradient(ours, exact, parameters, tolerance=1e-4):
    torch.testing.assert_close(ours, exact, rtol=tolerance, atol=0)
    found, expected = (torch.autograd.grad(x, parameters)[0] for x in (ours, exact))
    assert (found - expected).norm() < tolerance * expected.norm()


def test_fisher_averages_to_the_closed_form_of_a_linear_head():
    features, head = random_values(2, 5), random_values(3, 6, seed=1).requires_grad_()

    def logits():
        return features @ head[:, :-1].T + head[:, -1]

    exact = (features.square().sum(1) + 1) * (1 - logits().softmax(1).square().sum(1))
    assert_same_with_gradient(mean_estimate(logits(), head), exact.mean(), head)


def test_fisher_averages_to_the_hessian_trace_of_a_tiny_clip(tiny):
    images = functional.normalize(random_values(2, 12))
    context = initial_context(tiny.tower, None, 1, None, seed=1).requires_grad_()
    encoder = PromptEncoder(tiny.tower, context_prompts(tiny.tower, NAMES, context, "end"), 100)
    ours = mean_estimate(images @ encoder(context).T, context)

    with sdpa_kernel(SDPBackend.MATH):
        log_p = PlainPrompts(tiny.model, NAMES, 1).logits(images, context).log_softmax(1).flatten()
    p = log_p.exp() / len(images)

    def slope(value):
        return torch.autograd.grad(value, context, create_graph=True)[0].flatten()

    expected_loss = -(p.detach() * log_p).sum()  # over labels drawn from the model itself
    hessian = torch.stack([slope(entry) for entry in slope(expected_loss)])
    torch.testing.assert_close(ours, hessian.trace(), rtol=1e-3, atol=0)
    scores = torch.stack([slope(entry) for entry in log_p])
    assert_same_with_gradient(ours, p @ scores.square().sum(1), context, tolerance=1e-3)


@pytest.mark.parametrize("classes", [None, 3])
@pytest.mark.parametrize("method", ["coop", "calshift"])
def test_chunks_change_neither_loss_nor_gradient(tiny, method, classes):
    context = initial_context(tiny.tower, classes, 4, None, seed=1).requires_grad_()
    prompts = context_prompts(tiny.tower, NAMES, context, "middle")
    images, labels = functional.normalize(random_values(5, 12)), torch.tensor([0, 1, 2, 0, 1])
    loss = loss_of(method, LAMBDAS)
    chunked, whole = (PromptEncoder(tiny.tower, prompts, memory_mb) for memory_mb in (0, 100))
    assert (len(chunked.chunks), len(whole.chunks)) == (3, 1)
    ours, exact = (
        loss.terms(images @ encoder(context).T, labels, context, step=0)["loss"]
        for encoder in (chunked, whole)
    )
    assert_same_with_gradient(ours, exact, context)


def test_chunks_hold_no_activations_even_for_the_second_derivative(tiny):
    context = initial_context(tiny.tower, None, 4, None, seed=1).requires_grad_()
    encoder = PromptEncoder(tiny.tower, context_prompts(tiny.tower, NAMES, context, "end"), 0)
    logits = random_values(5, 12) @ encoder(context).T
    pending, kinds = [fisher_estimate(logits, context, logits.sign().detach()).grad_fn], set()
    while pending:
        node = pending.pop()
        kinds.add(node.name())
        pending += [earlier for earlier, _ in node.next_functions if earlier]
    assert any("Recomputed" in kind for kind in kinds)
    assert not any("LayerNorm" in kind or "Bmm" in kind for kind in kinds)


@pytest.mark.parametrize(
    ("form", "value", "sign"), [("published", 0.368, 1), ("complement", 0.632, -1)]
)
def test_cmp_on_the_worked_example(form, value, sign):
    logits = torch.tensor([[0.0, 1, -1], [2, 1, 0]], requires_grad=True)
    loss = loss_of("coop_cmp", LAMBDAS, cmp_form=form)
    total = 2 * loss.terms(logits, torch.tensor([0, 0]), logits, step=0)["cmp"]
    assert total.item() == pytest.approx(value, abs=1e-3)
    expected = sign * torch.tensor([[0.368, -0.368, 0], [0, 0, 0]])
    torch.testing.assert_close(torch.autograd.grad(total, logits)[0], expected, atol=1e-3, rtol=0)


def test_calshift_weighs_its_terms_and_can_leave_the_trace_undivided():
    head, labels = random_values(3, 5).requires_grad_(), torch.tensor([0, 1, 2, 0])
    logits = random_values(4, 5, seed=1) @ head.T
    mean, undivided = (
        loss_of("calshift", LAMBDAS, fisher_scale=scale).terms(logits, labels, head, 0)
        for scale in ("mean", "sum")
    )
    assert mean["fisher"] > 0
    assert mean["cmp"] > 0
    expected = functional.cross_entropy(logits, labels) + 0.4 * mean["fisher"] + 0.7 * mean["cmp"]
    torch.testing.assert_close(mean["loss"], expected)
    torch.testing.assert_close(undivided["fisher"], 15 * mean["fisher"])


def test_calshift_is_finite_at_extreme_logits():
    logits = torch.tensor([[100.0, -100, 0], [-100, 100, 100]], requires_grad=True)
    loss = loss_of("calshift", LAMBDAS).terms(logits, torch.tensor([0, 0]), logits, 0)
    assert loss["loss"].isfinite()
    assert torch.autograd.grad(loss["loss"], logits)[0].isfinite().all()


def test_symmetric_loss_is_clips_own():
    images, texts = random_values(5, 4), random_values(3, 4, seed=1)
    labels = torch.tensor([2, 0, 0, 1, 2])
    pairs, targets = images @ texts[labels].T, torch.arange(5)
    both = functional.cross_entropy(pairs, targets) + functional.cross_entropy(pairs.T, targets)
    torch.testing.assert_close(symmetric_loss(images @ texts.T, labels), both / 2)
