import pytest
import torch

from frozencal import devices
from frozencal.devices import is_out_of_memory, pick_device
from frozencal.errors import InputError
from frozencal.findings import FindingWarning


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device_present(monkeypatch, cuda, mps, expected):
    monkeypatch.setitem(devices._AVAILABLE, "cuda", lambda: cuda)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setitem(devices._AVAILABLE, "mps", lambda: mps)
    assert pick_device("auto").type == expected
    assert pick_device("cpu").type == "cpu"


@pytest.mark.parametrize(("name", "message"), [("cuda", "device: auto"), ("cdua", 'mean "cuda"')])
def test_an_absent_or_unknown_device_is_refused(monkeypatch, name, message):
    monkeypatch.setitem(devices._AVAILABLE, "cuda", lambda: False)
    with pytest.raises(InputError, match=message):
        pick_device(name)


def test_running_out_of_memory_is_told_from_other_errors():
    with pytest.raises(RuntimeError) as refused:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(refused.value)
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert is_out_of_memory(RuntimeError("MPS backend out of memory"))
    assert is_out_of_memory(RuntimeError("Invalid buffer size: 14.00 GB"))  # MPS
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))


@pytest.fixture
def card(monkeypatch):
    """A CUDA 13 build of PyTorch with one card, whose driver and age each test sets."""

    def install(driver_works=True, capability=(8, 0)):
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setitem(devices._AVAILABLE, "cuda", lambda: driver_works)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120"])

    return install


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"driver_works": False}, "driver 580"), ({"capability": (7, 0)}, "V100 .* too old")],
)
def test_an_old_driver_or_card_is_named_with_the_fix(card, fault, cause):
    card(**fault)
    with pytest.raises(InputError, match=f"{cause}.*CUDA 12.6"):
        pick_device("cuda")
    with pytest.warns(FindingWarning, match=f"Running on the CPU.*{cause}.*CUDA 12.6"):
        assert pick_device("auto").type == "cpu"
