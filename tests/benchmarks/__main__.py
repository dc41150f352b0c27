"""`make bench`: every benchmark, each in a process of its own. Name some to run only those."""

import subprocess
import sys

BENCHMARKS = (
    *("sweep", "scaling", "logistic_regression", "startup"),
    *("extraction", "prompting", "analysis", "scheduler"),
)

options = [argument for argument in sys.argv[1:] if argument.startswith("-")]
for name in [argument for argument in sys.argv[1:] if argument not in options] or BENCHMARKS:
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}", *options], check=True)
