"""The default model on shifted images: its answers, its errors, and whether it sees drift."""

import os
import warnings
from dataclasses import replace

import numpy as np

from frozencal.analysis.predictions import SetUse, in_memory, predict
from frozencal.analysis.results import Outcomes
from frozencal.analysis.scoring import score_study
from frozencal.analysis.studies import AnalysisSettings, Study
from frozencal.config.loading import defaults, preset
from frozencal.features import FeatureSet
from frozencal.metrics import risk_coverage
from frozencal.model.building import build_model
from frozencal.model.estimator import make_pool
from frozencal.model.familiarity import fit_limit
from frozencal.model.rule_fitting import fit_promise
from frozencal.model.rules import Policy, Rules, probabilities_of
from frozencal.probing.recipe import Recipe
from frozencal.probing.training import train_probes
from frozencal.registry import built_in_methods
from tests.benchmarks.shifted_sets import CASES, draws_of, features_of
from tests.benchmarks.timing import against, print_table, run

POLICY, BATCH = Policy(), 200
NOT_SHIFTED = ("labelled", "rehearsed", "clean")
VEHICLES = ("airplane", "automobile", "ship", "truck")


def build(final_width, sets, seed=0):
    """As `images=` builds it: that preset's candidates on five folds, then the rules."""
    (values, names), copies = sets["labelled"], sets["rehearsed"][0]
    classes, labels = np.unique(names, return_inverse=True)
    pool = replace(make_pool(values, labels, classes, None, 5, seed, True), final_width=final_width)
    folds, probing = dict(enumerate(range(5))), preset("own_images")["probing"]
    trained, _ = train_probes(
        pool,
        pool,
        methods=probing["methods"],
        folds_of_seeds=folds,
        variants=probing["variants"],
        grids={"ce": {"lr": [*map(float, probing["learning_rates"])]}},
        recipe=Recipe(conditioning=probing["conditioning"]),
    )
    uses = [SetUse(eval_set="val", fold=fold, runs={"seed": fold}) for fold in folds]
    blocks = [in_memory(predict(trained, pool, use)) for use in uses]
    methods = built_in_methods("probing")
    settings = AnalysisSettings(calibrators=defaults()["analysis"]["calibrators"])
    study = Study(track="probing", dataset="", backbone="", folds=True, methods=methods)
    results = score_study(study, blocks, settings)
    damaged = FeatureSet(copies, final_width, pool.examples.take(np.arange(len(copies))))
    return build_model(
        study, results, blocks, trained, lambda _: (pool, pool), POLICY, 0.05, damaged
    )


def by_threshold_alone(model):
    """The lowest threshold that passes its test, and the flag."""
    rows = model.held_out
    limit = fit_limit(rows.unfamiliarity, rows.groups, POLICY.unfamiliar_rate)
    probabilities = probabilities_of(rows.logits)
    outcomes = Outcomes(rows.labels, rows.groups, probabilities.argmax(1), probabilities.max(1))
    promise = fit_promise(outcomes, model.classes, POLICY, passing=rows.unfamiliarity <= limit)
    return replace(model, rules=Rules(POLICY, promise, unfamiliar_above=limit))


def counts(model, values, names):
    """Images, answers, wrong answers, and the most that any threshold could safely answer."""
    decisions = model.decisions(values)
    correct = np.array(model.classes)[decisions.predicted] == names
    _, answered, error = risk_coverage(decisions.confidence, correct)
    answerable = answered[error <= POLICY.target_error].max(initial=0)
    return len(names), (~decisions.abstain).sum(), (~decisions.abstain & ~correct).sum(), answerable


def measure(model, sets):
    shifted = {name: counts(model, *sets[name]) for name in sets if name not in NOT_SHIFTED}
    images, answered, wrong, answerable = np.sum(list(shifted.values()), axis=0)
    worst = max(shifted, key=lambda name: shifted[name][2] / shifted[name][0])
    values, names = sets["clean"]
    clean, probabilities = counts(model, values, names), model.predict_proba(features=values)
    return {
        "accuracy": np.mean(model.predict(features=values)["label"] == names),
        "nll": -np.log(probabilities[names[:, None] == np.array(model.classes)]).mean(),
        "clean": clean[1] / clean[0],
        "clean error": clean[2] / max(1, clean[1]),
        "answered": answered / images,
        "error": wrong / max(1, answered),
        "of answerable": answered / max(1, answerable),
        "worst": 100 * shifted[worst][2] / shifted[worst][0],
        "worst set": worst,
    }


def drift_alarms(model, sets, random, batches=20):
    """Whether each batch drifted: clean ones, those in other shares, and harmful ones."""
    values, names = sets["clean"]
    found = {"clean": [], "shares": [], "repeats": [], "harmful": []}
    for _ in range(batches):
        weights = random.dirichlet(np.full(len(model.classes), 0.5))
        chances = weights[np.searchsorted(model.classes, names).clip(max=len(weights) - 1)]
        drawn = {
            "clean": random.choice(len(names), BATCH, replace=False),
            "shares": random.choice(len(names), BATCH, replace=False, p=chances / chances.sum()),
            "repeats": random.choice(len(names), BATCH, p=chances / chances.sum()),
        }
        for kind, rows in drawn.items():
            found[kind].append(model.drift(features=values[rows]).drifted)
    for name in sorted(sets.keys() - NOT_SHIFTED):
        rows = random.choice(len(sets[name][1]), BATCH, replace=False)
        _, answered, wrong, _ = counts(model, sets[name][0][rows], sets[name][1][rows])
        drifted = model.drift(features=sets[name][0][rows]).drifted
        found.setdefault("shifted", []).append(drifted)
        found["harmful"] += [drifted] * int(wrong > 2 * POLICY.target_error * answered)
    return found


def row_of(case, rule, draws, judged):
    mean = {key: np.mean([each[key] for each in draws]) for key in draws[0] if key != "worst set"}
    worst = [each["worst set"] for each in draws]
    return [
        case, rule, f"{mean['nll']:.3f}",
        *(f"{mean[key]:.1%}" for key in ("accuracy", "clean", "clean error", "answered")),
        against(mean["error"], "{:.1%}", most=0.075 if judged else None),
        against(mean["of answerable"], "{:.2f}", least=0.75 if judged else None),
        f"{sum(each['of answerable'] < 0.75 for each in draws)} of {len(draws)}",
        against(mean["worst"], "{:.1f}", most=5 if judged else None),
        max(worst, key=worst.count),
    ]  # fmt: skip


def on_unknown_classes(case):
    """The share answered of every seventh class, which is left out in turn, and of vehicles."""
    (width, sets), (others, kinds) = features_of(case), features_of("CIFAR-10")[1]["clean"]
    (values, names), shares = sets["clean"], {"Default": [], "Threshold and flag alone": []}
    for first in range(7):
        left_out = np.unique(sets["labelled"][1])[first::7]
        known = {name: (x[keep := ~np.isin(y, left_out)], y[keep]) for name, (x, y) in sets.items()}
        model = build(width, known)
        unknown = values[np.isin(names, left_out)], others[np.isin(kinds, VEHICLES)]
        for found, each in zip(shares.values(), (model, by_threshold_alone(model)), strict=True):
            found.append([1 - each.decisions(rows).abstain.mean() for rows in unknown])
    for rule, found in shares.items():
        yield [case, rule, *map("{:.1%}".format, np.mean(found, axis=0))]


def main(quick):
    if not all(map(os.environ.get, ("FROZENCAL_TEST_DATA", "FROZENCAL_DATASETS"))):
        print("Set FROZENCAL_TEST_DATA and FROZENCAL_DATASETS to measure answers under shift.")
        return
    warnings.simplefilter("ignore")
    rows, drift_rows, random = [], [], np.random.default_rng(0)
    for case in list(CASES)[: 1 if quick else None]:
        width, sets = features_of(case)
        draws = draws_of(sets)[: 1 if quick else None]
        models = [build(width, drawn, seed) for seed, drawn in enumerate(draws)]
        plain = [*map(measure, map(by_threshold_alone, models), draws)]
        rows.append(row_of(case, "Threshold and flag alone", plain, judged=False))
        rows.append(row_of(case, "Default", [*map(measure, models, draws)], judged=True))
        alarms = [drift_alarms(*each, random) for each in zip(models, draws, strict=True)]
        joined = [[one for each in alarms for one in each[kind]] for kind in alarms[0]]
        drift_rows.append([case, *(f"{sum(each)} of {len(each)}" for each in joined)])
    header = ["Data", "Rules", "Clean: NLL", "Accuracy", "Answered", "Wrong", "Shifted: answered"]
    header += ["Wrong", "Of the answerable", "Models under 0.75", "Most wrong in 100 images", "On"]
    print_table("Answers at a 5% target, in the mean over models", header, rows)
    header = ["Data", "Clean", "Other class shares", "The same, with repeated images"]
    header += ["Error over twice the target", "All shifted"]
    print_table(f"Batches of {BATCH} that were reported as drifted", header, drift_rows)
    if not quick:
        header = ["Data", "Rules", "Classes left out", "Vehicles"]
        rows = [*on_unknown_classes("PACS photos"), *on_unknown_classes("Groceries")]
        print_table("Unknown classes that were answered", header, rows)


if __name__ == "__main__":
    run(main)
