from importlib import import_module

import pytest

from tests import device_check
from tests.benchmarks import sweep
from tests.device_check import Part, attempt


@pytest.mark.parametrize(
    ("needs", "code", "seconds", "result"),
    [
        ((), "import os, frozencal; assert os.environ['HF_HUB_OFFLINE']", 60, "passed"),
        ((), "raise SystemExit(1)", 60, "FAILED"),
        ((), "import time; time.sleep(60)", 0.1, "FAILED: out of time"),
        ((), "", 0, "FAILED: no time left"),
        (("json", "no_such_module"), "raise SystemExit(1)", 60, "skipped: needs no_such_module"),
    ],
)
def test_each_way_that_a_part_can_end(needs, code, seconds, result):
    assert attempt(Part("A part", needs, ("-c", code)), seconds) == result


def test_the_tests_that_it_names_exist_and_import():
    arguments = (each for part in device_check.parts(quick=True) for each in part.arguments)
    targets = [each.partition("::") for each in arguments if each.startswith("tests/")]
    assert targets
    for file, _, test in targets:
        module = import_module(file.removesuffix(".py").replace("/", "."))
        assert any(name.startswith(test or "test_") for name in vars(module))


def test_the_sweep_that_it_times_and_its_baselines_still_run(tmp_path):
    files = sweep.write_synthetic(tmp_path, rows=256, width=8, classes=3)
    for loop in sweep.plain_loops(files, epochs=1).values():
        loop()
    grid = {"lr": [1e-3, 1e-2]}
    assert len(sweep.cell(files, "ce", grid, epochs=1)) == 2
