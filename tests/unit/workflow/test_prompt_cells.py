"""Which cells the prompting track plans, and what each depends on."""

import pytest

from frozencal.config.loading import load_config, overlay, preset
from frozencal.errors import InputError
from frozencal.files import Fingerprints
from frozencal.workflow.experiment import plan_experiment
from frozencal.workflow.features import FeaturePlanner
from frozencal.workflow.jobs import Jobs
from frozencal.workflow.prompting import plan_zero_shot

STUDY = {
    "prompting": {
        "settings": ["pacs/siglip_b16"],
        "methods": ["coop", "gda"],
        "shots": [4],
        "seeds": [1],
    }
}


@pytest.fixture
def cells(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(change=(), base=STUDY):
        experiment = plan_experiment(load_config(overlay(base, dict(change))), Fingerprints())
        jobs = experiment.jobs.by_output
        return [job for job in jobs.values() if job.rule.endswith("_cell")], jobs

    return plan


@pytest.mark.parametrize("protocol", ["few_shot", "base_to_new", "leave_one_domain_out"])
def test_heads_and_prompts_train_on_the_same_shots_and_never_on_test_images(cells, protocol):
    found, jobs = cells({"prompting": {"protocols": [protocol]}})
    prompts, heads = ([j for j in found if j.arguments["method"] == m] for m in ("coop", "gda"))
    assert len(heads) == (4 if protocol == "leave_one_domain_out" else 1)
    for prompt, head in zip(prompts, heads, strict=True):
        augmented, plain = (jobs[each.arguments["train"]].arguments for each in (prompt, head))
        assert augmented["selection"] == plain["selection"]
        assert (augmented["view"]["kind"], plain["view"]["kind"]) == ("augmented", "plain")
        validation = jobs[head.arguments["val"]].arguments["selection"]
        assert validation == plain["selection"] | {"splits": ["val"]}
        assert head.arguments["base_classes"] == (protocol == "base_to_new")


@pytest.mark.parametrize(
    ("change", "repeated"),
    [
        ({"datasets": {"pacs": {"template": ["a {}.", "art of a {}."]}}}, {"zero_shot", "gda"}),
        ({"prompting": {"learning_rate": 0.01}}, {"coop"}),
        ({"tf32": True}, {"zero_shot", "gda", "coop"}),
        ({"memory_mb": 500}, set()),
    ],
)
def test_a_change_repeats_only_the_cells_that_it_can_alter(cells, change, repeated):
    before = {job.key for job in cells()[0]}
    assert {j.arguments["method"] for j in cells(change)[0] if j.key not in before} == repeated


def test_the_lambda_sweep_runs_the_baseline_and_each_penalty_alone(cells):
    found, _ = cells({"prompting": {"protocols": ["lambda_sweep"]}})
    methods = sorted(job.arguments["method"] for job in found)
    assert methods == ["coop", *["coop_cmp"] * 5, *["coop_fim"] * 5]


def test_the_siglip_preset_trains_each_prompt_for_coops_full_epochs(cells):
    found, _ = cells(base=preset("siglip"))
    prompts = [job.arguments for job in found if job.rule == "prompt_cell"]
    recipes = [each["recipe"] for each in prompts if each["recipe"]]
    assert [recipe["epochs"] for recipe in recipes] == [100] * 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompting": {"settings": ["pacs/dinov2_s14"]}}, "has no text tower"),
        ({"prompting": {"methods": ["zero_shot", "gda"], "shots": [0]}}, "gda cannot do with 0"),
        ({"backbones": {"siglip_b16": {"prefix": "ema"}}}, "prefix chooses a network"),
        ({"backbones": {"siglip_b16": {"arguments": {"depth": 2}}}}, "only the library timm"),
    ],
)
def test_what_cannot_run_is_refused_before_any_job(cells, change, message):
    with pytest.raises(InputError, match=message):
        cells(change)


@pytest.mark.parametrize(
    ("backbone", "has_text"),
    [("siglip_b16", True), ("clip_rn50", True), ("dinov2_s14", False), ("resnet18", False)],
)
def test_probes_get_a_zero_shot_head_where_there_is_a_text_tower(cells, backbone, has_text):
    planner = FeaturePlanner(load_config(STUDY), Jobs(), Fingerprints())
    setting = planner.setting(f"pacs/{backbone}")
    head = plan_zero_shot(planner, setting, planner.split(setting, "train"))
    assert bool(head and head.job.arguments["optional"]) == has_text
