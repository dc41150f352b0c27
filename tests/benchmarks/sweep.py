"""A whole probe cell against loops over one configuration, and against the machine's matmul peak.

Every contestant trains with Adam and scores validation after each epoch. Times are per
configuration and epoch actually run, so early stopping favours nobody.
"""

import math
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import yaml
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from frozencal.arrays import Streamed
from frozencal.devices import product, tuned_cpu
from frozencal.features import Examples, read_features, write_features
from frozencal.probing.objectives import load_objective
from frozencal.probing.recipe import Recipe
from frozencal.probing.selection import Trial
from frozencal.probing.sweep import starting_head
from frozencal.probing.training import sweep_cell
from tests.benchmarks.timing import against, interleaved, print_table, run, seconds

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 2048
Files = tuple[Path, Path]


class Case(NamedTuple):
    width: int
    classes: int
    targets: tuple[float | None, ...]  # against a tensor loop, a DataLoader loop, and the peak


CASES = [
    Case(768, 10, (7, 12, 0.7)),
    Case(768, 100, (2, 4, 0.8)),
    Case(768, 200, (None, None, 0.8)),
    Case(64, 10, (8, None, None)),
]


def default_probing() -> dict:
    return yaml.safe_load((Path(__file__).parents[2] / "config/defaults.yaml").read_text())[
        "probing"
    ]


def default_grids() -> dict[str, dict[str, list[float]]]:
    probing = default_probing()
    rates = [float(rate) for rate in probing["learning_rates"]]
    return {
        method: {"lr": rates, **grid} for method, grid in {"ce": {}, **probing["grids"]}.items()
    }


def write_synthetic(folder: Path, rows: int, width: int, classes: int) -> Files:
    """Overlapping Gaussian classes: `rows` to train on, and a ninth as many to validate."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((classes, width), np.float32) * (3 / width**0.5)

    def pieces(labels: np.ndarray) -> Iterator[np.ndarray]:
        for part in np.array_split(labels, len(labels) // 4096 + 1):
            yield centres[part] + random.standard_normal((len(part), width), np.float32)

    files = (folder / f"train-{rows}-{width}-{classes}", folder / f"val-{rows}-{width}-{classes}")
    for path, count in zip(files, (rows, rows // 9), strict=True):
        labels, index = random.integers(classes, size=count), np.arange(count)
        names = [str(label) for label in range(classes)]
        examples = Examples([str(row) for row in index], labels, index, index % 5, names)
        write_features(path, Streamed((count, width), np.float32, pieces(labels)), width, examples)
    return files


def cell(
    files: Files,
    method: str,
    grid: dict,
    epochs: int,
    precision: str = "float32",
    **options: object,
) -> list[Trial]:
    """Train a cell from its feature files, and return its trials."""
    recipe = Recipe(epochs=epochs, batch_size=BATCH, select_on="ece", precision=precision)
    shared = {"variant": "1L", "seed": 42, "fold": None, "device": torch.device(DEVICE), **options}
    sets, objective = map(read_features, files), load_objective(method)
    return list(sweep_cell(*sets, objective, grid=grid, recipe=recipe, **shared).trials)


def v1_loss(z: Tensor, y: Tensor, gamma: float = 2, tau: float = 2) -> Tensor:
    q = (z / tau).softmax(1)
    margin = q.gather(1, y[:, None])[:, 0] - q.scatter(1, y[:, None], 0.0).max(1).values
    ce = torch.nn.functional.cross_entropy(z, y, reduction="none")
    return (torch.relu(1 - margin) ** gamma * ce).mean()


def ece(z: Tensor, y: Tensor) -> float:
    confidence, predicted = z.softmax(1).max(1)
    bins = (confidence * 15).ceil().long() - 1
    excess = confidence.double() - (predicted == y).double()
    return float(excess.new_zeros(15).index_add_(0, bins, excess).abs().sum() / len(y))


class _OurProduct(torch.autograd.Function):
    """The sweep's matrix product for a plain loop, so that the kernel alone wins us nothing."""

    @staticmethod
    def forward(ctx, weight: Tensor, inputs: Tensor) -> Tensor:
        ctx.inputs = inputs
        return product(inputs, weight.T)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None]:
        return product(gradient.T, ctx.inputs), None


def check_baseline_loss() -> None:
    logits, labels = torch.randn(64, 10), torch.randint(10, (64,))
    ours = load_objective("v1").mean_loss(logits, labels, {"gamma": 2, "tau": 2}, {})
    torch.testing.assert_close(v1_loss(logits, labels), ours)


def plain_loops(files: Files, epochs: int) -> dict[str, Callable[[], None]]:
    """V1 for one configuration. Loading the features and the starting head is not timed."""
    train, val = map(read_features, files)
    x, y, val_x, val_y = (
        torch.tensor(array, device=DEVICE)
        for part in (train, val)
        for array in (part.values, part.examples.labels)
    )
    head = starting_head(train, "1L", np.arange(len(y)), levelling=None, centred=False)
    start = torch.tensor(head).float().to(DEVICE)

    def tensor_batches() -> Iterator[tuple[Tensor, Tensor]]:
        for rows in torch.randperm(len(y), device=DEVICE).split(BATCH):
            yield x.index_select(0, rows), y[rows]

    @tuned_cpu()
    def loop(batches: Callable[[], Iterable[tuple[Tensor, Tensor]]], our_kernel=False) -> None:
        model = torch.nn.Linear(x.shape[1], len(start), device=DEVICE)
        model.load_state_dict({"weight": start[:, :-1], "bias": start[:, -1]})
        adam = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-4, fused=True)
        for _ in range(epochs):
            for inputs, labels in batches():
                adam.zero_grad()
                if our_kernel:
                    logits = _OurProduct.apply(model.weight, inputs) + model.bias
                else:
                    logits = model(inputs)
                v1_loss(logits, labels).backward()
                adam.step()
            with torch.no_grad():
                ece(model(val_x), val_y)

    loader = DataLoader(TensorDataset(x, y), BATCH, shuffle=True)
    return {
        "tensors": partial(loop, tensor_batches),
        "our kernel": partial(loop, tensor_batches, our_kernel=True),
        "loader": partial(loop, lambda: loader),
    }


class MatmulRate:
    """Operations a second on large square matrices, read between the cells of a whole run.

    The readings around one cell could all fall in a slow spell of a shared machine, and flatter it.
    """

    def __init__(self) -> None:
        size = 2048 if DEVICE == "cpu" else 8192
        square = torch.randn(size, size, device=DEVICE)
        self.work = 2 * size**3
        self.readings: dict[Callable[[], Tensor], list[float]] = {
            partial(kernel, square, right): []
            for kernel in (torch.mm, product)
            for right in (square, square.T)
        }

    def read(self, repeats: int) -> None:
        for task, rates in [*self.readings.items()] * repeats:
            rates.append(self.work / seconds(task))

    @property
    def peak(self) -> float:
        return max(map(max, self.readings.values()))

    @property
    def usual(self) -> float:
        return max(map(statistics.median, self.readings.values()))


def compare(files: Files, epochs: int, repeats: int, matmul: MatmulRate) -> dict[str, float]:
    """Seconds per configuration and epoch. The loops are timed before and after the cell."""
    grid, loop_epochs, rows = default_grids()["v1"], 2, []
    loops = plain_loops(files, loop_epochs)
    cell(files, "v1", {key: values[:1] for key, values in grid.items()}, 1)  # warms up
    loops["tensors"]()
    times = [interleaved(loops, repeats, warm_up=False)]
    matmul.read(repeats)
    whole = seconds(lambda: rows.extend(cell(files, "v1", grid, epochs)))
    matmul.read(repeats)
    times.append(interleaved(loops, repeats, warm_up=False))
    return {
        "cell": whole / sum(row.epochs_run for row in rows),
        **{name: min(found[name] for found in times) / loop_epochs for name in loops},
    }


def operations(rows: int, width: int, classes: int) -> float:
    """Of one head's epoch: the forward and backward products, and validation's forward one."""
    return 2 * (2 * rows + rows // 9) * width * classes


def time_objectives(files: Files, epochs: int, matmul: MatmulRate) -> dict[tuple[str, int], float]:
    """Seconds per configuration and epoch, by objective and the size of its grid."""
    times = {}
    for method, grid in default_grids().items():
        count = math.prod(map(len, grid.values()))
        times[method, count] = seconds(partial(cell, files, method, grid, epochs)) / count / epochs
        matmul.read(1)
    return times


def time_paper_grids(files: Files, epochs: int, matmul: MatmulRate) -> float:
    """Seconds per configuration and epoch, over the paper's ten cells of one variant and seed."""
    grids, trials, total = default_grids(), [], 0.0
    for method in default_probing()["methods"]:
        total += seconds(lambda name=method: trials.extend(cell(files, name, grids[name], epochs)))
        matmul.read(1)
    assert len(trials) == 828
    return total / sum(trial.epochs_run for trial in trials)


def v1_row(case: Case, found: dict[str, float], rows: int, matmul: MatmulRate) -> list[object]:
    loops = min(found["tensors"], found["our kernel"]), found["loader"]
    rate = operations(rows, case.width, case.classes) / found["cell"]
    ratios = [*(loop / found["cell"] for loop in loops), rate / matmul.peak]
    shown = map(against, ratios, ["{:.1f}x", "{:.1f}x", "{:.0%}"], case.targets)
    return [*case[:2], f"{found['cell'] * 1e3:.1f}", *shown, f"{rate / matmul.usual:.0%}"]


def main(quick: bool = False) -> None:
    rows, epochs, repeats = (2304, 1, 1) if quick else (45_000, 25, 2)
    check_baseline_loss()
    matmul = MatmulRate()
    with tempfile.TemporaryDirectory() as name:
        synthetic = partial(write_synthetic, Path(name), rows)
        v1 = {
            # With many classes a whole cell would take a quarter of an hour.
            case: compare(
                synthetic(case.width, case.classes),
                epochs if case.classes <= 10 else min(epochs, 2),
                repeats,
                matmul,
            )
            for case in CASES
        }
        objectives = time_objectives(synthetic(768, 10), 1 if quick else 2, matmul)
        paper_grids = {
            classes: time_paper_grids(synthetic(768, classes), 1 if quick else most, matmul)
            for classes, most in [(10, 5), (100, 2)]
        }
    print_table(
        f"V1's 150 configurations on {rows:,} rows, {DEVICE}, "
        f"{torch.get_num_threads()} threads (targets in brackets)",
        [
            *("Features", "Classes", "ms a configuration and epoch"),
            *("Against a tensor loop", "Against a DataLoader loop"),
            f"Of matmul's peak, {matmul.peak / 1e9:.0f} GFLOP/s",
            f"Of its median, {matmul.usual / 1e9:.0f}",
        ],
        [v1_row(case, found, rows, matmul) for case, found in v1.items()],
    )
    print_table(
        "All 828 configurations of one setting, variant and seed, 768 features",
        ["Classes", "ms a configuration and epoch", "Of matmul's median"],
        [
            [
                *(classes, f"{time * 1e3:.1f}"),
                against(operations(rows, 768, classes) / time / matmul.usual, "{:.0%}", least=0.8),
            ]
            for classes, time in paper_grids.items()
        ],
    )
    print_table(
        "Two epochs of each objective's default grid, 768 features and 10 classes, slowest first",
        ["Objective", "Configurations", "ms a configuration and epoch", "Of matmul's peak"],
        [
            [*key, f"{time * 1e3:.1f}", f"{operations(rows, 768, 10) / time / matmul.peak:.0%}"]
            for key, time in sorted(objectives.items(), key=lambda item: -item[1])
        ],
    )


if __name__ == "__main__":
    run(main)
