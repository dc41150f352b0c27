"""Snakemake's two schedulers on jobs that do nothing, under each profile's limits."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import interleaved, print_table, run

SNAKEFILE = """
rule all:
    input: expand("{{cell}}.done", cell=range({cells}))

rule cell:
    output: "{{cell}}.done"
    resources: mem_mb=lambda wildcards: 1000 + 100 * (int(wildcards.cell) % 20), gpu_shares=1
    shell: "touch {{output}}"
"""
LIMITS = {
    "laptop": ["--cores", "8", "--resources", "mem_mb=12000"],
    "workstation": ["--cores", "32", "--resources", "gpu_shares=16"],
    "slurm": ["--cores", "200"],
}


def main(quick: bool = False) -> None:
    if not importlib.util.find_spec("snakemake"):
        print("\nThe scheduler benchmark needs Snakemake, so it was not run.")
        return
    cells, rows = 20 if quick else 300, []
    for profile, limits in LIMITS.items():
        tasks = {s: lambda s=s, limits=limits: _run(cells, s, limits) for s in ("ilp", "greedy")}
        ilp, greedy = interleaved(tasks, repeats=1 if quick else 2, warm_up=False).values()
        rows.append([profile, f"{ilp:.1f} s", f"{greedy:.1f} s", f"{ilp / greedy:.2f}x"])
    print_table(f"Scheduling {cells} jobs", ["Limits of", "ILP", "Greedy", "ILP / greedy"], rows)


def _run(cells: int, scheduler: str, limits: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Snakefile").write_text(SNAKEFILE.format(cells=cells))
        command = [sys.executable, "-m", "snakemake", "--scheduler", scheduler, *limits]
        done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
        if "falling back to greedy" in done.stderr.lower():
            raise RuntimeError(f"the ILP scheduler did not run:\n{done.stderr[-2000:]}")


if __name__ == "__main__":
    run(main)
