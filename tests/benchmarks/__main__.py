"""`make bench`: every benchmark, each in a process of its own. Name some to run only those."""

import subprocess
import sys
from pathlib import Path

from tests.benchmarks.timing import command_line

# A benchmark is any module here that hands its `main` to `timing.run`.
BENCHMARKS = sorted(
    file.stem
    for file in Path(__file__).parent.glob("[!_]*.py")
    if "    run(main)" in file.read_text().splitlines()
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
