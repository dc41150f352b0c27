"""Analysis tables with chosen numbers, so that a test can say what each paper table must show."""

from collections import defaultdict

import pandas as pd

from frozencal.analysis.studies import Experiment, NotRun, StudyEntry
from frozencal.papers import measurements as sources
from frozencal.papers.measurements import Measurements
from frozencal.papers.tables import paper_tables

FAMILIES = {"clip_b16": "clip", "dinov2_b14": "dinov2", "resnet50": "transfer_cnn"}
SCORES = "accuracy ece ece_floor ece_floor_high"
PROMPT = "eval_set classes candidate method calibrator shots lambda1 lambda2 selected val_ece"
COLUMNS = {
    "prompting": f"study seed {PROMPT} {SCORES}",
    "summary": f"study {PROMPT} {SCORES}",
    "best": f"study role chosen_on candidate method ece_sd note {SCORES}",
    "significance": "study eval_set classes shots comparison chosen_on metric a b method_a "
    "method_b mean_a mean_b difference ci_low ci_high p_t p_wilcoxon wins ties losses "
    "seed_verdict p_bootstrap_holm winner note too_few_examples",
}
FLOOR = {"ece_floor": 0.003, "ece_floor_high": 0.005}


class Run:
    """An experiment under construction. Scores are given in percent, as the papers print them."""

    def __init__(self, *paper):
        self.rows = defaultdict(list)
        self.paper, self.studies, self.not_run = list(paper), [], []

    def measured(self):
        config = {"backbones": {name: {"family": family} for name, family in FAMILIES.items()}}
        experiment = Experiment(
            name="run", config=config, studies=self.studies, not_run=self.not_run
        )
        tables = {n: pd.DataFrame(self.rows[n], columns=COLUMNS[n].split()) for n in COLUMNS}
        return Measurements.of(experiment, tables)

    def tables(self):
        return {each.shown.name: each for each in paper_tables(self.measured(), self.paper)}

    def probe(self, setting, ts, bcalerr, v, *, other=("focal", 99), noise=0.2, seeds=(), **study):
        """`noise` is the intervals' half width; `seeds` maps comparisons to seed verdicts."""
        study = self._study(setting, "probing", **study)
        scores = {"ts": ("ce_ts", ts), "bcalerr": ("bcalerr", bcalerr), "best_v": ("v1", v)}
        scores["best_lp"] = min(scores["best_v"], scores["bcalerr"], other, key=lambda s: s[1])
        rows = {
            role: {"study": study, "method": method, "candidate": f"{method} 1L", "ece": ece / 100}
            | {"accuracy": 0.9, "eval_set": "test", "val_ece": ece / 100, **FLOOR}
            for role, (method, ece) in scores.items()
        }
        self.rows["summary"] += {row["candidate"]: row for row in rows.values()}.values()
        for chosen_on, extra in {"test": 0, "validation": 0.001}.items():
            for role, row in rows.items():
                chosen = {"role": role, "chosen_on": chosen_on, "ece_sd": 0.0002}
                self.rows["best"].append(row | chosen | {"ece": row["ece"] + extra})
            for a, b in [("best_v", "bcalerr"), ("best_v", "ts"), ("best_lp", "ts")]:
                name = f"{a}_vs_{b}"
                self._compare(
                    rows[a], rows[b], name, "ece", noise, chosen_on, dict(seeds).get(name)
                )
        self._compare(rows["best_lp"], rows["ts"], "vs_baseline", "ece", noise)
        return study

    def prompts(self, setting, runs, *, noise=0.05, **study):
        """`runs` are dicts of method, accuracy and ece, and perhaps shots, eval_set and so on."""
        study = self._study(setting, "prompting", **{"protocol": "few_shot", **study})
        rows = []
        for run in runs:
            method = run["method"]
            row = {"study": study, "eval_set": "test", "classes": "base", "selected": True, **FLOOR}
            row["shots"] = 0 if method == "zero_shot" else 16
            row["lambda1"] = 0.4 if method in ("coop_fim", "calshift") else None
            row["lambda2"] = 0.4 if method in ("coop_cmp", "calshift") else None
            row |= run | {name: run[name] / 100 for name in ("accuracy", "ece")}
            row["candidate"] = "{method} {lambda1} {lambda2} {shots}-shot".format(**row)
            rows.append(row | {"val_ece": row["ece"]})
        self.rows["summary"] += rows
        for seed in (1, 2, 3):
            for row in rows:
                offset = 0 if row["method"] == "zero_shot" else (seed - 2) / 1000
                scores = {name: row[name] + offset for name in ("accuracy", "ece")}
                self.rows["prompting"].append(row | scores | {"seed": seed})
        for coop in (row for row in rows if row["method"] == "coop"):
            for row in rows:
                if row is not coop and all(
                    row[k] == coop[k] for k in ("shots", "eval_set", "classes")
                ):
                    for metric in ("accuracy", "ece"):
                        self._compare(row, coop, "vs_baseline", metric, noise)
        return study

    def skip(self, setting, track, protocol="", reason="needs a manual download"):
        dataset, backbone = setting.split("/")
        entry = {"track": track, "dataset": dataset, "backbone": backbone, "protocol": protocol}
        self.not_run.append(NotRun(id=setting, reason=reason, **entry))

    def _study(self, setting, track, **overrides):
        dataset, backbone = setting.split("/")
        fields = {"family": FAMILIES.get(backbone, "same_domain_cnn"), "trained_on": "base"}
        study = StudyEntry(track=track, dataset=dataset, backbone=backbone, **fields | overrides)
        self.studies.append(study)
        return study.id

    def _compare(self, a, b, comparison, metric, noise, chosen_on="validation", seed_verdict=None):
        difference, noise = a[metric] - b[metric], noise / 100
        better = a if (difference < 0) == (metric == "ece") else b
        self.rows["significance"].append(
            {key: a.get(key) for key in ("study", "eval_set", "classes", "shots")}
            | {"comparison": comparison, "chosen_on": chosen_on, "metric": metric}
            | {"a": a["candidate"], "method_a": a["method"], "mean_a": a[metric]}
            | {"b": b["candidate"], "method_b": b["method"], "mean_b": b[metric]}
            | {
                "difference": difference,
                "ci_low": difference - noise,
                "ci_high": difference + noise,
            }
            | {"p_t": 0.2, "p_wilcoxon": 0.0625, "wins": 3, "ties": 0, "losses": 2}
            | {"seed_verdict": seed_verdict or "tie", "p_bootstrap_holm": 0.01}
            | {"winner": better["candidate"] if abs(difference) > noise else ""}
        )


def probing_as_published(change=lambda setting, arguments: arguments):
    """All 15 settings with the paper's numbers. `change` may alter a setting, or drop it."""
    run = Run("probing")
    scores = sources.probing_scores().groupby(["dataset", "backbone", "role"]).published.first()
    for key, tests in sources.probing_outcomes().groupby(["dataset", "backbone"], sort=False):
        ece = (100 * scores[key]).to_dict() if key[1] != "resnet50" else defaultdict(lambda: 2.0)
        arguments = {"ts": ece["ts"], "bcalerr": ece["best_lp"], "v": ece["best_v"]}
        arguments["seeds"] = dict(zip(tests.comparison, tests.outcome, strict=True))
        if arguments := change("/".join(key), arguments):
            run.probe("/".join(key), **arguments)
    return run


def calshift_as_published(*, gain=1.0, noise=0.05, without=(), **study):
    """Tables 1 to 3 with the paper's numbers, and its gains over CoOp multiplied by `gain`."""
    run = Run("calshift")
    scores = sources.calshift_scores().query("table <= 3 and shots > 0")
    for (dataset, protocol, domains), table in scores.groupby(["dataset", "protocol", "domains"]):
        runs = []
        for (eval_set, classes, shots), entries in table.groupby(["eval_set", "classes", "shots"]):
            printed = 100 * entries.set_index(["method", "metric"]).published
            coop = printed["coop"].to_dict() | {"eval_set": eval_set, "classes": classes}
            runs.append(coop | {"method": "coop", "shots": shots})
            for method, metric in [("coop_fim", "accuracy"), ("coop_cmp", "ece")]:
                score = coop[metric] + gain * (printed[method, metric] - coop[metric])
                runs.append(coop | {"method": method, "shots": shots, metric: score})
        for held_out in [f"d{index}" for index in range(domains)] if domains > 1 else [""]:
            if (dataset, held_out) not in without:
                own_set = {"eval_set": "test"} if held_out else {}
                run.prompts(
                    f"{dataset}/clip_b16",
                    [row | own_set for row in runs],
                    **{"noise": noise, "protocol": protocol, "held_out": held_out, **study},
                    trained_on=classes,
                )
    return run
