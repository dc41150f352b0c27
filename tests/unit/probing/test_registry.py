import pytest
import torch

from frozencal.errors import InputError
from frozencal.probing.objectives import load_objective

HEADER = "from frozencal import objective\n@objective\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", "line 1: cannot be imported. ModuleNotFoundError"),
        ("def mine(:", "cannot be imported. SyntaxError.*line 1"),
        ("def mine(logits, gamma): ...", 'no objective "mine".*marked with @objective'),
        (HEADER + "def mines(logits): ...", 'did you mean "mines"'),
        (HEADER + "def mine(): ...", "line 2: objective mine must take the logits"),
        (HEADER + "def mine(logits, *rest): ...", "plain named parameters"),
        (HEADER + "def mine(logits, labels): ...", r"\['labels'\], but its grid gives \['gamma'\]"),
        (HEADER + "def mine(z, gamma): ...", r"shape \(1, 4\), but returned NoneType"),
        (HEADER + "def mine(z, gamma): return z.cross_entropy.mean()", r"but returned \(\)"),
        (HEADER + "def mine(z, gamma): return z.values", r"but returned \(1, 3, 4\)"),
        (HEADER + "def mine(z, gamma): return z.correct", "without a gradient"),
        (HEADER + "def mine(z, gamma):\n    return z.entropy", "line 4: objective mine failed"),
    ],
)
def test_a_faulty_objective_names_its_file_and_the_cause(tmp_path, source, message):
    (file := tmp_path / "my_losses.py").write_text(source)
    logits, labels = torch.zeros(4, 3, requires_grad=True), torch.tensor([0, 1, 2, 0])
    with pytest.raises(InputError, match=rf"my_losses\.py.*{message}"):
        load_objective("mine", file).mean_loss(logits, labels, {"gamma": 1}, {})
    assert list(tmp_path.iterdir()) == [file]


def test_an_objective_can_use_its_files_helpers_and_other_objectives(tmp_path):
    (file := tmp_path / "my_losses.py").write_text(
        "from frozencal.probing.objectives import ce\nSCALE = 2\ndef twice(x): return SCALE * x\n"
        + HEADER
        + "def mine(logits, lambda_, *, offset=1): return lambda_ * twice(ce(logits)) + offset"
    )
    loss = load_objective("mine", file).mean_loss(
        torch.zeros(1, 2), torch.tensor([0]), {"lambda": 3}, {}
    )
    assert loss.item() == pytest.approx(6 * 0.693147 + 1)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match='did you mean "focal"'):
        load_objective("fokal")
