"""`make bench`: every benchmark, each in a process of its own. Name some to run only those."""

import subprocess
import sys

from tests.benchmarks.timing import command_line

BENCHMARKS = (
    *("sweep", "scaling", "logistic_regression", "startup"),
    *("extraction", "prompting", "analysis", "scheduler"),
)

parser = command_line(__doc__)
parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}")
given = parser.parse_intermixed_args()
for name in sorted(set(given.names) - set(BENCHMARKS)):
    parser.error(f"there is no benchmark {name}; choose from {', '.join(BENCHMARKS)}")

options = ["--quick"] if given.quick else []
failed = [
    name
    for name in given.names or BENCHMARKS
    if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{name}", *options]).returncode
]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
