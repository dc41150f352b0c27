"""Made-up cells and predictions, put through the real analysis. No number here means anything."""

import zlib
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import yaml

from frozencal.analysis.predictions import Block, read_predictions, write_predictions
from frozencal.analysis.results import write_results
from frozencal.analysis.scoring import calibration_groups, score_study
from frozencal.analysis.significance import compare_study, write_comparisons
from frozencal.analysis.studies import (
    AnalysisSettings,
    DatasetFacts,
    Experiment,
    JobUsage,
    StudyEntry,
    WeightsFacts,
    identity_heads,
    write_experiment,
)
from frozencal.arrays import Streamed
from frozencal.features import Examples, FeatureSet
from frozencal.heads import Heads, Run
from frozencal.model.building import build_model
from frozencal.model.recommendation import make_finalist, write_finalist
from frozencal.model.rules import Policy
from frozencal.probing.selection import Cell, Trial, select_configurations, write_selection
from frozencal.registry import built_in_methods
from frozencal.report.tables import build_tables, read_scored_study

DEFAULTS = yaml.safe_load((Path(__file__).parents[1] / "config/defaults.yaml").read_text())
SETTINGS = AnalysisSettings(calibrators=["ts", "vector", "dirichlet"], select_on="ece")
LEARNING_RATES = [float(rate) for rate in DEFAULTS["probing"]["learning_rates"]]
FAMILIES = {
    "clip_b16": "clip", "clip_rn50": "clip", "dinov2_b14": "dinov2", "resnet50": "transfer_cnn",
    "resnet110": "same_domain_cnn", "wrn28_10": "same_domain_cnn",
}  # fmt: skip
PAPER_SIZES = {  # classes, validation rows, test rows
    "cifar10": (10, 5000, 10000),
    "cifar100": (100, 5000, 10000),
    "stl10": (10, 500, 8000),
    "tiny_imagenet": (200, 10000, 10000),
    "ham10000": (7, 1000, 2000),
}
PAPER_SETTINGS = [
    *product(["cifar10", "cifar100", "stl10", "tiny_imagenet"], ["clip_b16", "dinov2_b14"]),
    *product(["cifar10", "cifar100"], ["resnet110", "wrn28_10"]),
    *product(["stl10", "ham10000", "tiny_imagenet"], ["resnet50"]),
]
PLAIN = ("val", "test")
CORRUPTIONS = [f"{kind}-{strength}" for kind in ("blur", "noise") for strength in (1, 4)]
PENALTIES = {
    "coop": [],
    "coop_fim": ["lambda1"],
    "coop_cmp": ["lambda2"],
    "calshift": ["lambda1", "lambda2"],
}


def rng_for(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def make_examples(labels, classes, groups=None, rows=None):
    rows = np.arange(len(labels)) if rows is None else rows
    groups = rows if groups is None else groups
    return Examples([str(row) for row in rows], labels, groups, np.full(len(rows), -1), classes)


def calibrated_logits(rng, labels, classes, signal):
    """Noisy one-hot evidence, scaled so that its softmax is the true posterior."""
    evidence = rng.standard_normal((len(labels), classes), np.float32)
    evidence[np.arange(len(labels)), labels] += signal
    return evidence * np.float32(signal)


def make_study(folder, dataset, backbone, protocol="", held_out="", **overrides):
    track = "prompting" if protocol else "probing"
    study = StudyEntry(
        track=track,
        dataset=dataset,
        backbone=backbone,
        family=FAMILIES.get(backbone, "other"),
        protocol=protocol,
        held_out=held_out,
        methods=built_in_methods(track),
        datasets=[dataset],
        settings=SETTINGS,
    )
    study = replace(study, **overrides)
    files = {"results": "results.safetensors", "significance": "significance.parquet"}
    files |= {} if protocol else {"selection": "selection.json"}
    files |= {"finalist": "finalist.safetensors"} if study.model_name else {}
    place = Path(folder, "cache", study.id)
    return replace(study, files={kind: str(place / file) for kind, file in files.items()})


def predictions_of(study):
    return Path(study.files["results"]).with_name("predictions.safetensors")


@dataclass
class Simulation:
    """Writes what training would leave behind for a study."""

    classes: list
    val_rows: int
    test_rows: int
    seeds: list

    def probes(self, study, methods, shifted=()):
        """Write the selection and the predictions."""
        cells = [self._cell(study.id, *each) for each in product(["1L", "2L"], methods, self.seeds)]
        selection = select_configurations(cells, "balanced_accuracy")
        write_selection(study.files["selection"], selection)
        runs = [
            Run(
                variant=each.variant, method=each.method, params=each.params, seed=seed, epoch=epoch
            )
            for each in selection.choices
            for seed, epoch in each.epochs.items()
        ]
        self._write_predictions(study, runs, shifted)

    def prompts(self, study, shots=(16,), shifted=()):
        configurations = [("zero_shot", 0, {})]
        sweep = study.protocol == "lambda_sweep"
        for (method, names), count in product(PENALTIES.items(), shots):
            values = [0.2, 0.4, 0.6, 0.8, 1.0] if sweep and len(names) == 1 else [0.4]
            configurations += [(method, count, dict.fromkeys(names, value)) for value in values]
        runs = [
            {"method": method, "seed": seed, "shots": count, "params": params, "epoch": 50}
            for method, count, params in configurations
            for seed in self.seeds
        ]
        self._write_predictions(study, [Run(**run) for run in runs], shifted)

    def _cell(self, study_id, variant, method, seed):
        grid = {"lr": LEARNING_RATES, **DEFAULTS["probing"]["grids"].get(method, {})}
        names = sorted(grid)
        grid = [dict(zip(names, row, strict=True)) for row in product(*map(grid.get, names))]
        eces = rng_for(study_id, variant, method).lognormal(-3, 0.7, len(grid))
        eces *= rng_for(study_id, variant, method, seed).uniform(0.9, 1.1, len(grid))
        trials = []
        for params, ece in zip(grid, eces.tolist(), strict=True):
            scores = dict.fromkeys(["accuracy", "balanced_accuracy"], 0.9 - min(ece, 0.5))
            trials.append(
                Trial(params, scores | {"ece": ece, "nll": 0.3 + ece, "brier": 0.1 + ece}, 7, 12)
            )
        return Cell(
            variant=variant,
            method=method,
            folds_of_seeds={seed: None},
            select_on="ece",
            val_class_counts=np.bincount(np.arange(self.val_rows) % len(self.classes)).tolist(),
            trials=trials,
        )

    def _write_predictions(self, study, runs, shifted):
        subset = study.trained_on
        sets = [(name, subset) for name in ["val", "test", *shifted]]
        sets += [("test", "new")] if subset == "base" else []
        blocks = [self._block(study, runs, *each) for each in sets]
        write_predictions(predictions_of(study), blocks)

    def _block(self, study, runs, eval_set, subset):
        half = (len(self.classes) + 1) // 2
        classes = {"all": self.classes, "base": self.classes[:half], "new": self.classes[half:]}
        classes = classes[subset]
        rows = self.val_rows if eval_set == "val" else self.test_rows
        labels = np.arange(rows) % len(classes)
        signal = np.sqrt(2 * np.log(len(classes) + 1)) + rng_for(study.id).uniform(0.3, 1.2)
        strength = int(eval_set[-1]) if eval_set in CORRUPTIONS else 2 * (eval_set not in PLAIN)

        def logits(run):
            quality = (
                signal
                * (1 - 0.3 / (1 + (100 if run.shots is None else run.shots)))
                * (1 - 0.08 * strength)
            )
            truth = calibrated_logits(rng_for(study.id, eval_set), labels, len(classes), quality)
            noise = rng_for(study.id, eval_set, run).standard_normal(truth.shape, np.float32)
            sharpness = rng_for(study.id, replace(run, seed=0)).lognormal(0.1, 0.3)
            return (truth + 0.3 * noise) * sharpness * signal / quality

        streamed = Streamed((len(runs), rows, len(classes)), np.float32, map(logits, runs))
        return Block(eval_set, subset, make_examples(labels, classes), runs, streamed)


def analyse(study, settings=SETTINGS, policy=None, domains=None):
    """Score and compare one study whose predictions are written, and make its finalist."""
    blocks, _ = read_predictions(predictions_of(study))
    results = score_study(study, blocks, settings)
    write_results(study.files["results"], results)
    write_comparisons(study.files["significance"], compare_study(study, results, settings))
    if study.model_name:
        finalist = results.candidates and _finalist(
            study, results, blocks, settings, policy, domains
        )
        write_finalist(study.files["finalist"], finalist or None)


def _finalist(study, results, blocks, settings, policy, domains):
    """There are no features or heads here, so the first run's logits stand in for features."""
    groups = calibration_groups(study, blocks)
    members = [member for group in groups for member in group.members]
    classes = members[0].val_examples.classes
    identity = identity_heads(classes).heads[0]
    trained = Heads([replace(identity, run=member.run) for member in members], classes)

    def features_of(run):
        examples = next(each.examples for each in groups if each.members[0].run == run)
        rows = np.sort(np.unique(examples.ids, return_index=True)[1])
        examples = replace(examples, cases=[f"case{group}" for group in examples.groups])
        return None, FeatureSet(np.zeros((len(rows), len(classes))), 0, examples.take(rows))

    policy = policy or Policy()
    model = build_model(study, results, blocks, trained, features_of, policy, settings.alpha)
    first = next(
        each for each in members if replace(each.run, fold=model.head.run.fold) == model.head.run
    )
    sets = {
        blocks[i].eval_set: FeatureSet(z, 0, blocks[i].examples)
        for i, z in first.logits.items()
        if blocks[i].eval_set != "val"
    }
    return make_finalist(study, results, blocks, model, sets.items(), settings.bins, domains)


def tables_of_studies(studies, settings=SETTINGS, datasets=None):
    return build_tables([read_scored_study(study) for study in studies], settings, datasets)


def _prompt_plans(paper):
    """(dataset, backbone, protocol, held_out, trained_on, shots, shifted sets) of each study."""
    if not paper:
        return [
            ("data0", "clip_b16", "few_shot", "", "all", (1, 4, 16), ()),
            ("data0", "clip_b16", "base_to_new", "", "base", (16,), ()),
            ("data0", "clip_b16", "lambda_sweep", "", "all", (16,), ()),
            ("data0", "clip_b16", "leave_one_domain_out", "art", "all", (16,), ["domain:art"]),
        ]
    base_to_new = """imagenet caltech101 oxford_pets stanford_cars flowers102 food101 fgvc_aircraft
        sun397 dtd eurosat ucf101"""
    variants = ["imagenet_v2", "imagenet_sketch", "imagenet_a", "imagenet_r"]
    return [
        ("imagenet", "clip_b16", "few_shot", "", "base", (1, 2, 4, 8, 16), ()),
        *((name, "clip_b16", "base_to_new", "", "base", (16,), ()) for name in base_to_new.split()),
        *(
            ("pacs", "clip_b16", "leave_one_domain_out", name, "all", (16,), [f"domain:{name}"])
            for name in ("art_painting", "cartoon", "photo", "sketch")
        ),
        *(("imagenet", b, "shift", "", "all", (16,), variants) for b in ("clip_b16", "clip_rn50")),
        *(
            (name, "clip_b16", "lambda_sweep", "", "base", (16,), ())
            for name in ("flowers102", "food101", "ucf101", "dtd")
        ),
    ]


def simulate_experiment(
    folder,
    *,
    settings=1,
    prompts=False,
    rows=400,
    seeds=3,
    class_names=None,
    shift=True,
    paper=False,
    policy=None,
):
    """Write folder/experiment.json and the files of `settings` (0 to 15) probing studies."""
    classes = list(class_names or ["cat", "dog", "fox", "hen", "owl", "yak"])
    simulation = Simulation(classes, rows, rows, DEFAULTS["probing"]["seeds"][:seeds])
    renamed = {name: name if paper else f"data{index}" for index, name in enumerate(PAPER_SIZES)}
    studies = []
    for dataset, backbone in PAPER_SETTINGS[:settings]:
        studies.append(make_study(folder, renamed[dataset], backbone))
        simulation.probes(studies[-1], DEFAULTS["probing"]["methods"], CORRUPTIONS if shift else ())
    for *where, trained_on, shots, shifted in _prompt_plans(paper) if prompts else ():
        studies.append(make_study(folder, *where, trained_on=trained_on))
        simulation.prompts(studies[-1], shots, shifted)
    analysis = replace(SETTINGS, resamples=500)
    for study in studies:
        analyse(study, analysis, policy)
    experiment = _experiment(studies, simulation, analysis, paper)
    write_experiment(Path(folder, "experiment.json"), experiment)
    return experiment


def _experiment(studies, simulation, analysis, paper):
    tracks = {"probing": "probing", "prompting": "calshift"}
    rows = simulation.val_rows
    dataset = DatasetFacts(
        title="",
        checksum="sha256:" + "0" * 64,
        sizes={"train": 8 * rows, "val": rows, "test": simulation.test_rows},
        classes=len(simulation.classes),
        made_splits=[],
        warnings=[],
        complete=True,
    )
    return Experiment(
        name="simulated",
        note="These predictions are simulated.",
        config=DEFAULTS,
        settings=analysis,
        paper=list(dict.fromkeys(tracks[study.track] for study in studies if paper)),
        studies=studies,
        versions={"numpy": np.__version__},
        datasets={each.dataset: replace(dataset, title=each.dataset) for each in studies},
        weights={
            each.backbone: WeightsFacts("sha256:" + "1" * 64, "simulated") for each in studies
        },
        usage=[
            JobUsage(rule=rule, job=study.id, seconds=seconds, peak_mb=400.0, device="cpu")
            for study in studies
            for rule, seconds in {"features": 30.0, "probe_cell": 4.0, "score": 2.0}.items()
        ],
    )
