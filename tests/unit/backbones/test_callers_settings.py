"""Encoding and fitting work under whatever a caller has set in PyTorch, and leave that alone."""

import sys

import numpy as np
import pytest
import torch
from torch import backends
from torch.nn import functional

import frozencal
from frozencal.backbones import encoder
from frozencal.backbones.encoder import load_encoder
from frozencal.devices import memory_format, repeatable
from frozencal.probing import training

KERNELS = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)


def precisions():
    return [each.fp32_precision for each in KERNELS]


def settings():
    """With what each switch would be under another global one, which tells whether it follows."""
    found, now = [backends.cudnn.deterministic, backends.cudnn.benchmark], backends.fp32_precision
    for value in ("ieee", "tf32", now):
        backends.fp32_precision = value
        found += precisions()
    return found


@pytest.fixture(
    params=[
        (backends, "fp32_precision", "none"),
        (backends, "fp32_precision", "tf32"),
        (backends, "fp32_precision", "ieee"),
        (backends.cudnn, "fp32_precision", "tf32"),
        (backends.cuda.matmul, "fp32_precision", "tf32"),
        (backends.mkldnn.conv, "fp32_precision", "bf16"),
        (backends.cudnn, "benchmark", True),
    ]
)
def choose(request):
    """Make one choice that a program might have made."""
    owner, name, value = request.param
    before = getattr(owner, name)
    yield lambda: setattr(owner, name, value)
    setattr(owner, name, before)


def test_features_are_the_same_and_the_settings_are_kept(choose, tiny_weights, pictures):
    expected = load_encoder(tiny_weights, {}, "cpu").encode(pictures)
    choose()
    before, random = settings(), torch.get_rng_state()
    np.testing.assert_array_equal(load_encoder(tiny_weights, {}, "cpu").encode(pictures), expected)
    assert settings() == before
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("device", "tf32", "expected"),
    [("cuda", False, "ieee"), ("cuda", True, "tf32"), ("cpu", True, "ieee")],
)
def test_tf32_is_on_only_when_asked_for_and_only_for_a_while(choose, device, tf32, expected):
    choose()
    before = settings()
    with pytest.raises(KeyboardInterrupt), repeatable(torch.device(device), tf32):  # noqa: PT012
        inside = precisions()
        raise KeyboardInterrupt
    assert (inside, settings()) == ([expected] * 4, before)


def test_a_probe_is_fitted_in_full_precision(choose, monkeypatch):
    solve, seen = training.solve_cells, set()
    monkeypatch.setattr(
        training, "solve_cells", lambda *a, **k: seen.update(precisions()) or solve(*a, **k)
    )
    labels = np.arange(60) % 2
    features = np.random.default_rng(0).normal(size=(60, 4)) + 3 * labels[:, None]
    choose()
    before = settings()
    frozencal.CalibratedProbe(methods=["lda"]).fit(features, labels)
    assert (seen, settings()) == ({"ieee"}, before)


@pytest.mark.parametrize("flushes", [True, False])
def test_the_callers_denormal_numbers_are_kept(tiny_weights, flushes):
    if not torch.set_flush_denormal(flushes):
        pytest.skip("this CPU has no such mode")
    try:
        load_encoder(tiny_weights, {}, "cpu")
        assert (sys.float_info.min / 2 == 0) == flushes
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(("device", "is_plain"), [("mps", True), ("cpu", False)])
def test_convolutions_get_the_plain_layout_on_mps_alone(
    tiny_weights, pictures, monkeypatch, device, is_plain
):
    convolve, seen = functional.conv2d, set()

    def watched(inputs, weight, *rest):
        seen.update([inputs.is_contiguous(), weight.is_contiguous()])
        return convolve(inputs, weight, *rest)

    monkeypatch.setattr(encoder, "memory_format", lambda _: memory_format(torch.device(device)))
    monkeypatch.setattr(encoder, "has_cpu_kernels", lambda: False)
    monkeypatch.setattr(functional, "conv2d", watched)
    load_encoder(tiny_weights, {}, "cpu").encode(pictures)
    assert seen == {is_plain}
