import pytest
import torch

from frozencal.errors import InputError
from frozencal.training import devices
from frozencal.training.devices import is_out_of_memory, pick_device


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_takes_the_best_device_present(monkeypatch, cuda, mps, expected):
    monkeypatch.setitem(devices._AVAILABLE, "cuda", lambda: cuda)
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
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))
