import pytest
import torch
from torch.nn import functional

from frozencal.prompting.text.kernels import frozen_linear, silu


@pytest.mark.parametrize("rows", [3, 300])
def test_kernels_and_two_of_their_derivatives_equal_torchs(rows):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(rows, 128), torch.randn(256, 128) / 4, torch.randn(256)
    inputs[0] *= 100

    def derivatives(linear, activation):
        x = inputs.clone().requires_grad_()
        outputs = activation(linear(x, weight, bias))
        (first,) = torch.autograd.grad(outputs.square().sum(), x, create_graph=True)
        return outputs, first, torch.autograd.grad(first.square().sum(), x)[0]

    plain = derivatives(functional.linear, functional.silu)
    for ours, expected in zip(derivatives(frozen_linear, silu), plain, strict=True):
        assert ((ours - expected).norm(dim=1) < 1e-4 * expected.norm(dim=1)).all()
