"""`CalibratedProbe.fit` on 1,000 classes of 16 rows, against an earlier commit. It needs git.

Both get the same simulated features and every core, each in a process of its own.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.benchmarks.heads_memory import gaussian_classes
from tests.benchmarks.timing import against, print_table, run
from tests.workflow.harness import ROOT

BASELINE = "51b046b"
ROWS_A_CLASS, TEST_ROWS_A_CLASS = 16, 4

FIT = """
import sys, time
import numpy as np
import frozencal

assert frozencal.__file__.startswith(sys.argv[2]), frozencal.__file__
x, y, test_x, test_y = np.load(sys.argv[1]).values()
frozencal.CalibratedProbe().fit(x[y < 3, :4], y[y < 3])  # loads the libraries
start = np.array([time.perf_counter(), time.process_time()])
probe = frozencal.CalibratedProbe().fit(x, y)
times = np.array([time.perf_counter(), time.process_time()]) - start
print(*times, -np.log(probe.predict_proba(test_x)[np.arange(len(test_y)), test_y]).mean())
"""


def fit_with(checkout: Path, data: Path) -> np.ndarray:
    """Seconds, CPU seconds and test NLL."""
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FIT, data, checkout],
        env=os.environ | {"PYTHONPATH": str(checkout / "scripts")},
        stdout=subprocess.PIPE,
        check=True,
    )
    return np.array(done.stdout.split()[-3:], float)


def main(quick: bool = False) -> None:
    classes, width = (20, 32) if quick else (1000, 512)
    rows = ROWS_A_CLASS * classes
    values, labels = gaussian_classes(rows + TEST_ROWS_A_CLASS * classes, width, classes)
    with tempfile.TemporaryDirectory() as folder:
        data, packed, earlier = (Path(folder, name) for name in ("data.npz", "then.zip", "then"))
        np.savez(data, values[:rows], labels[:rows], values[rows:], labels[rows:])
        subprocess.run(["git", "-C", ROOT, "archive", "--output", packed, BASELINE], check=True)
        shutil.unpack_archive(packed, earlier)
        now, then = fit_with(ROOT, data), fit_with(earlier, data)
    time, cpu_time, nll = now / then
    print_table(
        f"CalibratedProbe.fit: {classes:,} classes x {ROWS_A_CLASS} rows, {width} features",
        ["What", "Now", f"At {BASELINE}", "Ratio"],
        [
            ["Seconds", f"{now[0]:.1f}", f"{then[0]:.1f}", against(time, "{:.2f}x", most=0.6)],
            ["CPU seconds", f"{now[1]:.1f}", f"{then[1]:.1f}", f"{cpu_time:.2f}x"],
            ["Test NLL", f"{now[2]:.4f}", f"{then[2]:.4f}", against(nll, "{:.4f}x", most=1.01)],
        ],
    )


if __name__ == "__main__":
    run(main)
