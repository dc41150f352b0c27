"""Small problems, and the loop that the sweep must equal: one configuration, torch.optim.Adam."""

from dataclasses import replace

import numpy as np
import torch

from frozencal.features import Examples, read_features, write_features
from frozencal.probing.objectives import load_objective
from frozencal.probing.recipe import Recipe, grid_points
from frozencal.probing.sweep import Configuration, epoch_order, make_problem
from tests.unit.probing.formulas import EXAMPLE_GRIDS, plain_loss

RECIPE = Recipe(epochs=8, batch_size=40, patience=2, select_on="ece")
CPU = torch.device("cpu")


def write_set(path, values, labels, classes, final_width=None, head=None):
    rows = np.arange(len(labels))
    names = [f"class {label}" for label in range(classes)]
    examples = Examples([str(row) for row in rows], labels, rows, rows % 3, names)
    write_features(path, values, final_width or values.shape[1], examples, head=head)
    return path


def write_blobs(folder, rows=(100, 60), width=6, classes=4, dtype=np.float64, **options):
    """Training and validation files of overlapping Gaussian classes."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(classes, width)) * 2 / width**0.5
    paths = []
    for name, count in zip(("train", "val"), rows, strict=True):
        labels = random.integers(classes, size=count)
        values = (centres[labels] + random.normal(size=(count, width))).astype(dtype)
        paths.append(write_set(folder / f"{name}.safetensors", values, labels, classes, **options))
    return paths


def problem_of(files, seed=7, variant="2L", fold=None, device=CPU, **changes):
    recipe = replace(RECIPE, **changes)
    return make_problem(
        *map(read_features, files),
        variant=variant,
        seed=seed,
        recipe=recipe,
        fold=fold,
        device=device,
    )


def configurations_of(method, rates=(0.01, 0.2)):
    objective = load_objective(method)
    points = grid_points({"lr": rates, **EXAMPLE_GRIDS[method]})
    return [Configuration(objective, params) for params in points]


def plain_scores(logits, labels):
    p = logits.double().softmax(1).numpy()
    labels = labels.numpy()
    confidence, correct = p.max(1), p.argmax(1) == labels
    bins = [(confidence > k / 15) & (confidence <= (k + 1) / 15) for k in range(15)]
    return {
        "accuracy": correct.mean(),
        "balanced_accuracy": np.mean([correct[labels == c].mean() for c in np.unique(labels)]),
        "ece": sum(
            b.mean() * abs(confidence[b].mean() - correct[b].mean()) for b in bins if b.any()
        ),
        "nll": -np.log(p[np.arange(len(p)), labels]).mean(),
        "brier": ((p - np.eye(p.shape[1])[labels]) ** 2).sum(1).mean(),
    }


def plain_run(problem, configuration):
    """The best epoch, the epochs run, and the scores and [classes, width + 1] head at the best."""
    recipe = vars(problem.recipe) | problem.recipe.options
    train, val, params = problem.train, problem.val, configuration.params
    model = torch.nn.Linear(1, 1)
    model.weight.data, model.bias.data = problem.start[:, :-1].clone(), problem.start[:, -1].clone()
    adam = torch.optim.Adam(model.parameters(), params["lr"], weight_decay=recipe["weight_decay"])
    name, seen, best, changed_at, step = configuration.objective.name, [], None, 0, 0
    centre, scale = (0, 1) if train.levelling is None else train.levelling
    for epoch in range(1, recipe["epochs"] + 1):
        order = epoch_order(train.rows, recipe["batch_size"], problem.seed, epoch)
        for rows in torch.from_numpy(order).split(recipe["batch_size"]):
            step += 1
            adam.zero_grad()
            x, y = (train.features[rows] - centre) * scale, train.labels[rows]
            plain_loss(name, model, x, y, params, recipe, problem.seed, step).backward()
            adam.step()
        scores = plain_scores(
            model((val.features[val.rows] - centre) * scale).detach(), val.labels[val.rows]
        )
        bias = model.bias - (model.weight * scale * centre).sum(1)
        seen.append(
            (epoch, scores, torch.column_stack([model.weight * scale, bias]).detach().numpy())
        )
        least = 0
        if recipe["guard_accuracy"] and recipe["select_on"] == "ece":
            least = max(each[1]["accuracy"] for each in seen) - 0.03
        allowed = [each for each in seen if each[1]["accuracy"] >= least]
        if (kept := min(allowed, key=lambda each: each[1][recipe["select_on"]])) is not best:
            best, changed_at = kept, epoch
        if epoch - changed_at >= recipe["patience"]:
            break
    return best[0], epoch, best[1], best[2]
