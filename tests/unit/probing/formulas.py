"""Plain transcriptions of the objectives, for one model's [batch, classes] logits."""

import torch
from torch.nn.functional import cross_entropy, one_hot

from frozencal.probing.logits import Batch, draw_mixup

EXAMPLE_GRIDS = {
    "ce": {},
    "v1": {"gamma": [0.5, 3], "tau": [2]},
    "v2": {"gamma": [0.5, 3], "tau": [1.5]},
    "v3": {"gamma": [0.5], "tau": [1, 5]},
    "v4": {"gamma": [2], "tau": [1, 3]},
    "focal": {"gamma": [0.5, 10]},
    "label_smoothing": {"epsilon": [0.01, 0.2]},
    "mixup": {"alpha": [0.1, 1]},
    "bcalerr": {"lambda": [0.1, 10]},
    "mdfl": {"gamma": [0.5, 6.1]},
    "dual_focal": {"gamma": [0.5, 6.1]},
    "cmp": {"lambda2": [0.2, 1]},
    "fisher": {"lambda1": [0.2, 1]},
    "calshift": {"lambda1": [0.4], "lambda2": [0.2, 1]},
}


def true_and_margin(p, y):
    true = p.gather(1, y[:, None])[:, 0]
    return true, true - p.scatter(1, y[:, None], -1.0).amax(1)


def plain_loss(name, model, x, y, params, recipe, seed=0, step=0):
    """The mean loss of `model`, a function from features to logits."""
    if name == "mixup":
        alpha = torch.tensor(params["alpha"], dtype=x.dtype)
        share, partners = draw_mixup(alpha, Batch(y, seed, step))
        z = model(share * x + (1 - share) * x[partners])
        return share * cross_entropy(z, y) + (1 - share) * cross_entropy(z, y[partners])
    z = model(x)
    if name == "label_smoothing":
        target = (1 - params["epsilon"]) * one_hot(y, z.shape[1]).to(z.dtype)
        return cross_entropy(z, target + params["epsilon"] / z.shape[1])
    ce = cross_entropy(z, y, reduction="none")
    if "gamma" in params:
        weight = plain_weight(name, z, y, params["gamma"], params.get("tau", 1))
        return ((weight.detach() if recipe.get("detach_weights") else weight) * ce).mean()
    p = z.softmax(1)
    if "lambda" in params:
        ce = ce + params["lambda"] * (p.amax(1) - (p.argmax(1) == y).to(z.dtype)).abs()
    if "lambda1" in params:
        entries = 1 if recipe.get("fisher_scale") == "sum" else z.shape[1] * (x.shape[1] + 1)
        ce = ce + params["lambda1"] * ((x**2).sum(1) + 1) * (1 - (p**2).sum(1)) / entries
    if "lambda2" in params:
        true, margin = true_and_margin(p, y)
        wrong = margin < 0
        ratio = true[wrong] / (p * (p > true[:, None])).sum(1)[wrong]
        penalty = 1 - ratio if recipe.get("cmp_form") == "complement" else ratio
        return ce.mean() + params["lambda2"] * penalty.sum() / len(y)
    return ce.mean()


def plain_weight(name, z, y, gamma, tau):
    q = (z / tau).softmax(1)
    true, margin = true_and_margin(q, y)
    match name:
        case "v1":
            return torch.relu(1 - margin) ** gamma
        case "v2" | "focal":
            return (1 - true) ** gamma
        case "v3":
            return torch.sigmoid(-5 * (true - 0.5)) ** gamma
        case "v4":
            return (torch.sigmoid(-5 * (true - 0.5)) * torch.sigmoid(-5 * margin)) ** (gamma / 2)
        case "mdfl":
            return (1 - true + q.scatter(1, y[:, None], 0.0).amax(1)) ** gamma
        case "dual_focal":
            return (1 - true + (q * (q < true[:, None])).amax(1)) ** gamma
