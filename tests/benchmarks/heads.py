"""`CalibratedProbe` against scikit-learn's tuned logistic regression and its LDA, on real features.

All three get the same labelled rows. Each peer is refitted on all of them, and gets a temperature
from its five-fold out-of-fold logits. It reads FROZENCAL_TEST_DATA, and the demo's cached features.
"""

import os
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from frozencal import CalibratedProbe, fit_temperature
from frozencal.features import read_features
from tests.benchmarks.timing import against, print_table, run

CACHE = Path(os.environ.get("FROZENCAL_DEMO_CACHE", "results/cache"))
Predict = Callable[[np.ndarray], np.ndarray]  # features to log probabilities


class Task(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray

    def with_shots(self, shots: int, seed: int) -> "Task":
        random = np.random.default_rng(seed)
        classes = [np.flatnonzero(self.y == label) for label in np.unique(self.y)]
        rows = np.concatenate([random.choice(each, shots, replace=False) for each in classes])
        return self._replace(x=self.x[rows], y=self.y[rows])

    def at_unit_length(self) -> "Task":
        x, test_x = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (self.x, self.test_x))
        return self._replace(x=x, test_x=test_x)


def from_archive(path: Path) -> Task:
    data = np.load(path)
    x, y = (np.concatenate([data[f"train_{part}"], data[f"val_{part}"]]) for part in "xy")
    return Task(x.astype(np.float32), y, data["test_x"].astype(np.float32), data["test_y"])


def from_demo(folder: Path) -> Task:
    train, val, test = (
        read_features(max(folder.glob(f"{split}-*.safetensors"), key=os.path.getmtime))
        for split in ("train", "val", "test")
    )
    labels = np.concatenate([train.examples.labels, val.examples.labels])
    values = np.concatenate([train.values, val.values])
    return Task(values, labels, np.array(test.values), test.examples.labels)


def encoded_pacs(data: Path) -> dict[str, np.ndarray]:
    """DINOv2-S features `x`, with `label` and `domain`. They are kept beside the demo's."""
    if not (kept := CACHE / "pacs_dinov2_s14.npz").exists():
        from frozencal.backbones.encoder import load_encoder
        from frozencal.data.images import open_image

        encoder = load_encoder(str(next(CACHE.glob("weights/dinov2_s14-*"))), {})
        with (
            tempfile.TemporaryDirectory() as folder,
            tarfile.open(data / "pacs_small.tar.gz") as tar,
        ):
            tar.extractall(folder, filter="data")
            files = sorted(Path(folder).glob("*/*/*/*"))
            x = np.concatenate([encoder.encode([open_image(str(file))]) for file in files])
        label, domain = ([file.parts[place] for file in files] for place in (-2, -3))
        np.savez(kept, x=x[:, : encoder.final_width], label=label, domain=domain)
    return dict(np.load(kept))


def tasks(data: Path, quick: bool) -> Iterator[tuple[str, list[Task]]]:
    """Each set's name and its draws."""
    dinov2, draws = from_archive(data / "cifar10_dinov2_b14.npz"), range(1 if quick else 5)
    for shots in (4, 16):
        yield f"CIFAR-10, DINOv2-B, {shots} shots", [dinov2.with_shots(shots, s) for s in draws]
    if quick:
        return
    yield "CIFAR-10, DINOv2-B", [dinov2]
    yield "CIFAR-10, DINOv2-B, unit length", [dinov2.at_unit_length()]
    yield "CIFAR-10, ResNet-56", [from_archive(data / "cifar10_resnet56.npz")]
    if not (digits := CACHE / "features/digits").exists():
        print("\nSkipped the digits and PACS: run the demo, or set FROZENCAL_DEMO_CACHE.")
        return
    yield "Digits, DINOv2-S", [from_demo(digits / "dinov2_s14")]
    yield "Digits, ResNet-18", [from_demo(digits / "resnet18")]
    pacs = encoded_pacs(data)
    x, y = pacs["x"], np.unique(pacs["label"], return_inverse=True)[1]
    is_test = np.arange(len(y)) % 4 == 3
    for name, rows in {
        "PACS": pacs["domain"] != "",
        "PACS photos": pacs["domain"] == "photo",
    }.items():
        labelled, test = rows & ~is_test, rows & is_test
        yield f"{name}, DINOv2-S", [Task(x[labelled], y[labelled], x[test], y[test])]


def folds_for(y: np.ndarray) -> StratifiedKFold:
    return StratifiedKFold(min(5, np.bincount(y).min()), shuffle=True, random_state=0)


def temperature_of(model: object, x: np.ndarray, y: np.ndarray) -> float:
    held_out = cross_val_predict(model, x, y, cv=folds_for(y), method="decision_function")
    return fit_temperature(held_out, y)


def logistic_regression(x: np.ndarray, y: np.ndarray) -> Predict:
    scaler = StandardScaler().fit(x)
    model = LogisticRegressionCV(cv=folds_for(y), scoring="neg_log_loss", max_iter=1000)
    model.fit(x := scaler.transform(x), y)
    temperature = temperature_of(LogisticRegression(C=np.mean(model.C_), max_iter=1000), x, y)
    return lambda new: log_softmax(model.decision_function(scaler.transform(new)) / temperature, 1)


def lda(x: np.ndarray, y: np.ndarray) -> Predict:
    model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    temperature = temperature_of(model, x, y)
    model.fit(x, y)
    return lambda new: log_softmax(model.decision_function(new) / temperature, 1)


def ours(x: np.ndarray, y: np.ndarray) -> Predict:
    probe = CalibratedProbe().fit(x, y)
    return lambda new: np.log(probe.predict_proba(new))


class Outcome(NamedTuple):
    losses: np.ndarray  # of each test row, averaged over the draws
    accuracy: float
    seconds: float
    cpu_seconds: float


def outcome(fit: Callable[[np.ndarray, np.ndarray], Predict], draws: list[Task]) -> Outcome:
    start = np.array([time.perf_counter(), time.process_time()])
    models = [fit(task.x, task.y) for task in draws]
    times = (np.array([time.perf_counter(), time.process_time()]) - start) / len(draws)
    x, y = draws[0].test_x, draws[0].test_y
    log_p = np.stack([predict(x) for predict in models])
    return Outcome(-log_p[:, np.arange(len(y)), y].mean(0), (log_p.argmax(2) == y).mean(), *times)


def row_of(name: str, rows: int, found: list[Outcome]) -> list[object]:
    our, logistic = found[:2]
    gaps = our.losses - min(found[1:], key=lambda peer: peer.losses.mean()).losses
    margin = 1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5
    return [
        *(name, f"{rows:,}"),
        *(f"{each.losses.mean():.4f} / {each.accuracy:.1%}" for each in found),
        f"{'MISSED: ' * int(gaps.mean() > margin)}{gaps.mean():+.4f} ± {margin:.4f}",
        against(our.seconds / logistic.seconds, "{:.2f}x", most=1),
        f"{our.cpu_seconds / logistic.cpu_seconds:.2f}x",
    ]


def main(quick: bool = False) -> None:
    if not (data := os.environ.get("FROZENCAL_TEST_DATA")):
        print("\nSkipped the heads: set FROZENCAL_TEST_DATA to the real features.")
        return
    warnings.simplefilter("ignore")
    contestants, rows, losses = (ours, logistic_regression, lda), [], []
    for name, draws in tasks(Path(data), quick):
        for fit in contestants if not rows else []:  # loads the libraries
            fit(draws[0].x[:, :8], draws[0].y)
        found = [outcome(fit, draws) for fit in contestants]
        rows.append(row_of(name, len(draws[0].y), found))
        losses.append([each.losses.mean() for each in found])
    print_table(
        "Test NLL / accuracy, and the time to fit against logistic regression's",
        [
            *("Features", "Rows", "CalibratedProbe", "Logistic regression", "LDA"),
            *("NLL less the better peer's (95%)", "Time", "CPU time"),
        ],
        rows,
    )
    our, *peers = np.exp(np.log(losses).mean(0))
    print_table(
        "Our NLL against each peer's, in the geometric mean",
        ["Logistic regression", "LDA"],
        [[against(our / peer, "{:.3f}x", most=0.9) for peer in peers]],
    )


if __name__ == "__main__":
    run(main)
