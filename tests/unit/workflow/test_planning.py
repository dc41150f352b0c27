import re
import sys
from functools import cache
from importlib.metadata import packages_distributions

import numpy as np
import pytest
import yaml

from frozencal.config.checks import SCRIPTS, topics_of_rules
from frozencal.config.loading import load_config, overlay, preset
from frozencal.errors import InputError
from frozencal.files import Fingerprints
from frozencal.papers.measurements import OTHER_VIEWS
from frozencal.probing.recipe import assign_folds
from frozencal.registry import BUILT_IN, PACKAGE
from frozencal.workflow import features
from frozencal.workflow.code_keys import reach
from frozencal.workflow.experiment import plan_experiment
from frozencal.workflow.jobs import stage_class, stage_rules
from frozencal.workflow.prompting import coop_epochs
from frozencal.workflow.publishing import is_whole

providers = cache(packages_distributions)


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda given: plan_experiment(load_config(given, []), Fingerprints(tmp_path / "prints"))


def deviations(experiment):
    return {s.study.id: s.study.deviations for s in experiment.studies}


@pytest.mark.parametrize("name", ["probing_paper", "calshift_paper", "zero_shot_check"])
def test_the_presets_follow_the_papers(plan, name):
    found = deviations(plan(preset(name)))
    assert found
    assert not any(found.values())


def test_the_laptop_preset_follows_the_papers_but_for_its_views(plan):
    found = deviations(plan(preset("laptop")))
    assert found["stl10/clip_b16"] == []
    assert found["eurosat/clip_b16/few_shot"] == [OTHER_VIEWS]


def test_a_study_that_trains_no_prompt_follows_the_paper_beside_one_that_does(plan):
    found = deviations(plan(preset("clip")))
    assert found["caltech101/clip_b16/base_to_new"] == []
    assert found["caltech101/clip_b16/few_shot"] == [OTHER_VIEWS]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"datasets": {"stl10": {"limit": 100}}}, "stl10 is not"),
        ({"backbones": {"clip_b16": {"image_size": 112}}}, "clip_b16 is not"),
        ({"probing": {"seeds": [42]}}, "probing.seeds"),
        ({"probing": {"methods": ["ce", "v1"]}}, "probing.methods"),
        ({"probing": {"grids": {"v1": {"tau": [2]}}}}, "probing.grids"),
        ({"analysis": {"bins": 10}}, "analysis.bins"),
        ({"precision": "bfloat16"}, "precision"),
        (
            {"shift": {"test_on": {"stl10": ["dtd"]}}, "datasets": {"dtd": {"limit": 9}}},
            "dtd is not",
        ),
    ],
)
def test_anything_shrunk_or_swapped_is_a_deviation(plan, change, told):
    [found] = deviations(plan(overlay(preset("laptop"), change)))["stl10/clip_b16"]
    assert told in found


def test_a_copy_that_lacks_half_of_a_small_test_set_is_not_whole():
    full = {"train": 1_255_544, "val": 25_623, "test": 50_000}
    assert is_whole(full, full)
    assert not is_whole(full | {"test": 25_000}, full)


@pytest.mark.parametrize(
    ("change", "rerun"),
    [
        ({"probing": {"folds": 10, "cmp_form": "complement", "fisher_scale": "sum"}}, []),
        ({"datasets": {"stl10": {"title": "Mine", "template": "a {}"}}}, []),
        ({"datasets": {"eurosat": {"template": "a map of {}."}}}, ["zero_shot"] * 2),
    ],
)
def test_a_setting_reruns_no_training_that_ignores_it(plan, change, rerun):
    before = plan(preset("laptop")).jobs.by_output
    after = plan(overlay(preset("laptop"), change)).jobs.by_output
    costly = ("extract_features", "probe_cell", "prompt_cell")
    new = [job for path, job in after.items() if path not in before and job.rule in costly]
    assert [job.arguments.get("method") for job in new] == rerun


@pytest.mark.parametrize(
    ("option", "method"),
    [({"fisher_scale": "sum"}, "coop_fim"), ({"cmp_form": "complement"}, "coop_cmp")],
)
def test_another_reading_of_a_penalty_retrains_only_the_prompts_with_it(plan, option, method):
    before = plan(preset("laptop")).jobs.by_output
    after = plan(overlay(preset("laptop"), {"prompting": option})).jobs.by_output
    new = [job for path, job in after.items() if path not in before and job.rule == "prompt_cell"]
    assert {job.arguments["method"] for job in new} == {method, "calshift"}


def test_seeds_hold_out_different_folds_and_keep_them_when_one_is_added():
    usual = [42, 123, 456, 789, 1024]
    assert sorted(assign_folds(usual, 5).values()) == [0, 1, 2, 3, 4]
    assert assign_folds([1, 2, 3], 5).items() <= assign_folds([0, 1, 2, 3], 5).items()
    rng = np.random.default_rng(0)
    for _ in range(50):
        seeds = rng.choice(2000, rng.integers(1, 12), replace=False).tolist()
        counts = np.bincount(list(assign_folds(seeds, 5).values()), minlength=5)
        assert counts.max() - counts.min() <= 1


def test_coop_epochs_follow_the_shots():
    assert [coop_epochs(shots, "dtd") for shots in (1, 2, 4, 8, 16)] == [50, 100, 100, 200, 200]
    assert coop_epochs(16, "imagenet") == 50


def test_a_held_out_domain_reaches_neither_training_nor_validation(plan):
    given = {"settings": ["pacs/clip_b16"], "protocols": ["leave_one_domain_out"]}
    experiment = plan({"prompting": given})
    jobs = experiment.jobs.by_output

    assert len(experiment.studies) == 4
    for study in experiment.studies:
        domain = [study.study.held_out]
        for cell in study.predictions.job.arguments["heads"]:
            rows = jobs[jobs[cell].arguments["train"]].arguments["selection"]
            assert rows["exclude_domains"] == domain
        for entry in study.predictions.job.arguments["sets"]:
            rows = jobs[entry["features"]].arguments["selection"]
            assert rows["exclude_domains" if entry["eval_set"] == "val" else "domains"] == domain


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompting": {"settings": ["dtd/clip_b16"], "protocols": "shift"}}, "nothing to test"),
        (
            {"prompting": {"settings": ["dtd/clip_b16"], "protocols": "leave_one_domain_out"}},
            "two or more domains",
        ),
        ({"probing": {"settings": ["cifar10/resnet110"], "validation": "folds"}}, "was trained on"),
        ({"parts": {"plan": ["*"]}}, "has a target of this name"),
        ({"probing": {"methods": ["focal_vector"]}}, "focal_vector would not be made"),
        ({"probing": {"grids": {"ce": {"lr": [0.1]}}}}, "Set probing.learning_rates"),
        ({"archive": ".", "analysis": {"alpha": 0.5}}, "rebuilt as it was run"),
        (
            {"backbones": {"miniature_clip": {"miniature": {"captions": "sideways_digits"}}}},
            "Caption other",
        ),
        (
            {"probing": {"settings": ["dtd/resnet18", "stl10/resnet18"]}, "predict": "."},
            "Choose from: dtd, stl10",
        ),
        (
            {
                "probing": {"settings": ["pacs/resnet18"]},
                "datasets": {"pacs": {"train_domains": ["foto"]}},
            },
            'did you mean "photo"',
        ),
    ],
)
def test_an_experiment_that_cannot_work_is_refused(plan, given, message):
    with pytest.raises(InputError, match=message):
        plan(given)


def third_party_imports(stage):
    """What the code that a stage can reach imports, at any depth."""
    # What only other methods of `Model` import.
    on_use = ["model/onnx.py", "data/reading.py" if stage == "label_images" else "model/reader.py"]
    topic = PACKAGE / f"workflow/{topics_of_rules()[stage]}.py"
    reached = reach(topic, [stage_class(stage).__name__], on_use, BUILT_IN)
    statements = [each for found in reached.values() for each in found]
    targets = {imported for each in statements for _, _, imported in each.imports}
    return {each.split(".")[0] for each in targets} - sys.stdlib_module_names - {"frozencal", ""}


def rules_with_stages():
    text = "".join(file.read_text() for file in (SCRIPTS.parent / "rules").glob("*.smk"))
    found = re.findall(r"^rule (\w+):\n(?: .*\n)*? +(\w+)_ENV\n", text, re.M)
    return [(rule, kind) for rule, kind in found if rule in stage_rules()]


def test_every_stage_has_a_rule_with_an_env():
    assert set(stage_rules()) == dict(rules_with_stages()).keys()


@pytest.mark.parametrize(("stage", "kind"), rules_with_stages())
def test_each_rules_env_lists_what_its_stage_imports(stage, kind):
    def plain(name):
        return re.sub(r"-(base|cpu|gpu)$", "", name.split("=")[0].lower().replace("_", "-"))

    for file in (SCRIPTS.parent / "envs").glob(f"{kind.lower()}*.yaml"):
        entries = yaml.safe_load(file.read_text())["dependencies"]
        specs = [s for e in entries for s in (e["pip"] if isinstance(e, dict) else [e])]
        listed = {plain(spec).replace("pytorch", "torch") for spec in specs}
        needed = {plain(providers()[name][0]) for name in third_party_imports(stage)}
        assert needed <= listed
        assert all("=" in spec or spec == "pip" for spec in specs)


def encoding_jobs(experiment):
    jobs = experiment.jobs.by_output.values()
    return [
        [job for job in jobs if job.rule == rule] for rule in ("encode_part", "extract_features")
    ]


def test_one_job_encodes_the_sets_of_a_probed_dataset(plan):
    given = {"probing": {"settings": ["stl10/resnet18"]}, "analysis": {"rehearse": False}}
    [whole], sets = encoding_jobs(plan(given))
    assert [job.arguments["parts"] for job in sets] == [[whole.output]] * 3


def test_each_kind_of_view_in_a_study_takes_one_encoding_job(plan):
    prompting = {"settings": ["stl10/siglip_b16"], "methods": ["coop", "gda"], "shots": [1, 4, 16]}
    shift = {"corruptions": ["blur", "noise"]}
    encoding, sets = encoding_jobs(plan({"prompting": prompting, "shift": shift}))
    kinds = {
        job.output: {each["view"]["kind"] for each in job.arguments["sets"]} for job in encoding
    }
    expected = ["augmented", "corrupted", "damaged", "plain"]
    assert sorted(map(sorted, kinds.values())) == [[kind] for kind in expected]
    assert len(sets) > 20
    for job in sets:
        [part] = job.arguments["parts"]
        assert kinds[part] == {job.arguments["view"]["kind"]}


def test_a_study_that_runs_alone_encodes_no_set_of_another(plan):
    both = {"settings": ["stl10/siglip_b16"]}
    experiment = plan({"probing": both, "prompting": both})
    for study in experiment.studies:
        jobs = experiment.jobs.upstream_of([*study.files.values()])
        encoded = [
            each for job in jobs if job.rule == "encode_part" for each in job.arguments["sets"]
        ]
        assert len(encoded) == sum(job.rule == "extract_features" for job in jobs)


def test_a_very_large_set_is_spread_over_jobs_without_changing_its_key(plan, monkeypatch):
    given = {"probing": {"settings": ["stl10/resnet18"]}, "shift": {"corruptions": ["blur"]}}
    _, whole = encoding_jobs(plan(given))
    monkeypatch.setattr(features, "IMAGES_PER_JOB", 3000)

    _, spread = encoding_jobs(plan(given))

    assert [job.output for job in spread] == [job.output for job in whole]
    shares = {job.arguments["view"]["kind"]: len(job.arguments["parts"]) for job in spread}
    assert shares == {"plain": 5, "corrupted": 8, "damaged": 1}  # 13,000, 3 x 8,000 and 900 images


@pytest.mark.parametrize("cause", ["library", "tf32"])
def test_what_may_change_the_features_changes_all_keys_after_them(plan, monkeypatch, cause):
    given = {"probing": {"settings": ["stl10/resnet18"]}}
    before = plan(given).jobs.by_output
    if cause == "library":
        monkeypatch.setattr(features, "installed_versions", lambda _: {"torch": "99"})
    after = plan(given | {"tf32": cause == "tf32"}).jobs.by_output
    kept = {job.rule for path, job in after.items() if path in before}
    assert kept == {"download_dataset", "build_manifest", "store_weights"}


SQUARED = """
from frozencal import objective

class SquaredError:
    def __call__(self, logits):
        return (1 - logits.true_class) ** 2

@objective
def mine(logits):
    return SquaredError()(logits)
"""


def test_a_loss_edited_inside_a_class_trains_its_cells_again_and_no_others(plan, tmp_path):
    def cells(folder, code):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text(code)
        probing = {"settings": ["digits/resnet18"], "methods": ["ce", "mine"]}
        jobs = plan({"plugins": [f"{folder}/mine.py"], "probing": probing}).jobs.by_output
        return {path: job for path, job in jobs.items() if job.rule == "probe_cell"}

    before, after = cells("first", SQUARED), cells("second", SQUARED.replace("** 2", "** 3"))
    assert {after[path].stage.method for path in after.keys() - before.keys()} == {"mine"}
    assert {after[path].stage.method for path in after.keys() & before.keys()} == {"ce"}


def test_a_misspelt_catch_stops_the_job_that_first_knows_the_classes(plan):
    given = {"datasets": {"digits": {"limit": 100}}, "probing": {"settings": ["digits/resnet18"]}}
    jobs = plan(given | {"analysis": {"catch": {"sevne": 0.9}}}).jobs.by_output
    [reading] = (job for job in jobs.values() if job.rule == "build_manifest")
    with pytest.raises(InputError, match=r'"sevne".*analysis\.catch'):
        reading.stage.run(reading.output)
    assert reading.output in plan(given).jobs.by_output
