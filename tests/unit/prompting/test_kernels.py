from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.nn import functional

from frozencal import devices as products
from frozencal.prompting.text_tower import TextKernels, frozen_linear, silu, tanh_gelu

PLAIN_GELU = partial(functional.gelu, approximate="tanh")


@pytest.fixture(autouse=True, params=[True, False], ids=["onednn", "mkl"])
def on_either_kernel(request, monkeypatch):
    monkeypatch.setattr(products, "onednn_leads", lambda: request.param)


@pytest.mark.parametrize("rows", [3, 300])
@pytest.mark.parametrize(("fast", "usual"), [(silu, functional.silu), (tanh_gelu, PLAIN_GELU)])
def test_kernels_and_two_of_their_derivatives_equal_torchs(rows, fast, usual):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(rows, 128), torch.randn(256, 128) / 4, torch.randn(256)
    inputs[0] *= 100

    def derivatives(linear, activation):
        x = inputs.clone().requires_grad_()
        outputs = activation(linear(x, weight, bias))
        (first,) = torch.autograd.grad(outputs.square().sum(), x, create_graph=True)
        return outputs, first, torch.autograd.grad(first.square().sum(), x)[0]

    plain = derivatives(functional.linear, usual)
    for ours, expected in zip(derivatives(frozen_linear, fast), plain, strict=True):
        assert ((ours - expected).norm(dim=1) < 1e-4 * expected.norm(dim=1)).all()


def test_a_networks_own_layers_give_the_same_through_the_kernels():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(128, 256), torch.nn.GELU("tanh"), torch.nn.Linear(256, 128, False)]
    network = torch.nn.Sequential(*layers).requires_grad_(False)
    tokens = torch.randn(5, 64, 128)

    def derivatives(mode):
        x = tokens.clone().requires_grad_()
        with mode:
            outputs = network(x)
        (first,) = torch.autograd.grad(outputs.square().sum(), x, create_graph=True)
        return outputs, first, torch.autograd.grad(first.square().sum(), x)[0]

    torch.testing.assert_close(derivatives(TextKernels()), derivatives(nullcontext()))
