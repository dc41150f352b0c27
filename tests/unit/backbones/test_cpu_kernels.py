import pytest
import torch
from torch import nn
from torch.nn import functional as F

from frozencal.backbones import cpu_kernels
from frozencal.backbones.cpu_kernels import CpuKernels, has_cpu_kernels
from frozencal.backbones.from_cifar import cifar_network

pytestmark = pytest.mark.skipif(not has_cpu_kernels(), reason="needs oneDNN on x86")


class Odd(nn.Module):
    """One convolution and one normalisation, wired as `run` says."""

    def __init__(self, run, **geometry):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, **{"padding": 1} | geometry)
        self.norm, self.linear, self.run = nn.BatchNorm2d(3), nn.Linear(8, 5), run

    def forward(self, x):
        return self.run(self, x)


def in_turn(m, x):
    return m.norm(m.conv(x))


NETWORKS = {
    "resnet": (lambda: cifar_network("resnet8"), 7),
    "plain": (lambda: Odd(in_turn), 1),
    "strided": (lambda: Odd(in_turn, stride=(2, 1), dilation=2, groups=3, padding=(2, 1)), 1),
    "same padding": (lambda: Odd(in_turn, padding="same"), 0),
    "result used twice": (lambda: Odd(lambda m, x: m.norm(y := m.conv(x)) + y), 0),
    "result in a list": (lambda: Odd(lambda m, x: torch.cat([y := m.conv(x), m.norm(y)])), 0),
    "changed in place": (lambda: Odd(lambda m, x: m.norm(m.conv(x).relu_())), 0),
    "shared convolution": (lambda: Odd(lambda m, x: m.conv(in_turn(m, x))), 0),
    "shared normalisation": (lambda: Odd(lambda m, x: m.norm(in_turn(m, x))), 0),
    "computed weight": (lambda: Odd(lambda m, x: F.linear(x, x.mean() * m.linear.weight)), 0),
    "linear on a view": (lambda: Odd(lambda m, x: m.linear(x.transpose(1, 2)[:, 1:])), 0),
}


@pytest.mark.parametrize("onednn_leads", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_what_it_gave_before(name, onednn_leads, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "onednn_leads", lambda: onednn_leads)
    torch.manual_seed(0)
    build, least_folded = NETWORKS[name]
    network = build().eval().requires_grad_(False)
    for norm in (each for each in network.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1.5)
    images = torch.randn(4, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    expected = network(images)

    kernels = CpuKernels(network, lambda: network(torch.zeros(1, 3, 8, 8)))
    with kernels:
        found = network(images)

    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(network(images), expected, rtol=0, atol=0)
    assert len(kernels._norm_after) >= least_folded


def test_a_kernel_that_pytorch_has_changed_is_not_used(monkeypatch):
    monkeypatch.setattr(cpu_kernels, "_packed_linear", lambda weight: 2 * weight)
    with pytest.warns(UserWarning, match="packed product gives another result"):
        assert not has_cpu_kernels.__wrapped__()
