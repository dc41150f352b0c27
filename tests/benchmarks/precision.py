"""V1's grid with `precision: bfloat16` against float32, where the hardware multiplies bfloat16."""

import tempfile
from functools import partial
from pathlib import Path

from frozencal.devices import cpu_has_bfloat16
from tests.benchmarks.sweep import DEVICE, cell, default_grids, write_synthetic
from tests.benchmarks.timing import interleaved, print_table, run


def main(quick: bool = False) -> None:
    if DEVICE == "cpu" and not cpu_has_bfloat16():
        print("\nThis CPU has no bfloat16, so the sweep stays in float32.")
        return
    rows, table = 2304 if quick else 45_000, []
    for classes in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            files = write_synthetic(Path(folder), rows, 768, classes)
            epoch = partial(cell, files, "v1", default_grids()["v1"], 1)
            tasks = {each: partial(epoch, precision=each) for each in ("float32", "bfloat16")}
            full, half = interleaved(tasks, repeats=1 if quick else 3, warm_up=False).values()
        table.append([classes, f"{full:.2f} s", f"{half:.2f} s", f"{full / half:.2f}x"])
    title = f"One epoch of V1's grid on {rows:,} x 768 features ({DEVICE})"
    print_table(title, ["Classes", "float32", "bfloat16", "Gain"], table)


if __name__ == "__main__":
    run(main)
