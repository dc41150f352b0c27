"""A PyTorch release that removes or changes a private kernel makes probes slower, not wrong."""

import platform

import numpy as np
import pytest
import torch

from frozencal import devices as products
from frozencal.devices import has_onednn
from frozencal.findings import FindingWarning
from frozencal.probing.sweep import adam_update_on, fused_update, retrain
from tests.unit.probing.plain import CPU, configurations_of, problem_of, write_blobs

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
NEEDS_X86 = pytest.mark.skipif(not IS_X86, reason="oneDNN's product is used on x86 only")
CHANGES = {
    "removed": None,
    "other arguments": lambda only_one: only_one,
    "other result": lambda first, *rest, **named: torch.zeros(()),
}


@pytest.fixture(autouse=True)
def forget_trials():
    yield
    adam_update_on.cache_clear()
    has_onednn.cache_clear()


def test_todays_kernels_are_used():
    assert adam_update_on(CPU) is fused_update
    assert has_onednn() == IS_X86


@pytest.mark.parametrize(
    ("processor", "leads"),
    [
        ({"cpu_name": "AMD EPYC 9R45", "avx512_f": True}, True),
        ({"cpu_name": "AMD EPYC 7R13", "avx512_f": False}, False),
        ({"cpu_name": "Intel Xeon 2.00GHz", "avx512_f": True}, False),
        ({"cpu_name": "Apple M2"}, False),
    ],
)
def test_onednn_is_chosen_where_mkl_leaves_avx512_unused(monkeypatch, processor, leads):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: processor)
    assert products.onednn_leads.__wrapped__() == leads


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("owner", "name"),
    [(torch, "_fused_adam_"), pytest.param(torch.ops.mkldnn, "_linear_pointwise", marks=NEEDS_X86)],
)
def test_a_changed_kernel_is_replaced(tmp_path, monkeypatch, owner, name, change):
    monkeypatch.setattr(products, "onednn_leads", lambda: True)
    files = write_blobs(tmp_path, (1200, 50), 128, 10, np.float32)  # large enough for oneDNN
    problem, configurations = problem_of(files, batch_size=600), configurations_of("focal", [0.01])
    configurations *= 2
    expected = retrain(problem, configurations, [2] * len(configurations))
    adam_update_on.cache_clear()
    has_onednn.cache_clear()
    monkeypatch.setattr(owner, name, CHANGES[change])
    with pytest.warns(FindingWarning) as caught:
        found = retrain(problem, configurations, [2] * len(configurations))
    assert {each.message.finding.code for each in caught} == {"kernel_replaced"}
    np.testing.assert_allclose([h for h, _ in found], [h for h, _ in expected], atol=1e-4)
