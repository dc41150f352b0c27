"""Which cells the planner makes for heads and conditionings."""

import pytest

from frozencal.config.loading import load_config
from frozencal.errors import InputError
from frozencal.files import Fingerprints
from frozencal.workflow.experiment import plan_experiment

PROBING = {"variants": ["1L"], "seeds": [1, 2], "methods": ["ce", "lda", "blend"]}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(backbone="resnet18", **changes):
        probing = PROBING | {"settings": [f"digits/{backbone}"]} | changes
        config = load_config({"name": "mine", "probing": probing})
        experiment = plan_experiment(config, Fingerprints(tmp_path / "prints"))
        jobs = experiment.jobs.by_output.values()
        cells = {job.label.split("/", 2)[2]: job for job in jobs if job.rule == "probe_cell"}
        return [each.study.id for each in experiment.studies], cells

    return planned


def test_conditionings_share_their_converged_heads_and_leave_the_raw_cells_as_they_were(plan):
    (one, before), (both, after) = plan(), plan(conditioning=["whiten", "raw"])
    assert (one, both) == (["digits/resnet18"], ["digits/resnet18/raw", "digits/resnet18/whiten"])
    assert set(before) == {"1L/ce/seed1", "1L/ce/seed2", "1L/lda/all_seeds", "1L/blend/all_seeds"}
    assert after.keys() - before.keys() == {"1L-whiten/ce/seed1", "1L-whiten/ce/seed2"}
    assert all(after[label].key == job.key for label, job in before.items())


def test_adams_recipe_enters_no_converged_heads_key(plan):
    before, after = plan()[1], plan(epochs=3, learning_rates=[0.1])[1]
    assert {label for label in before if before[label].key == after[label].key} == {
        "1L/lda/all_seeds",
        "1L/blend/all_seeds",
    }


@pytest.mark.parametrize(("backbone", "readers"), [("clip_b16", ["blend"]), ("resnet18", [])])
def test_only_a_blend_on_a_text_tower_reads_zero_shot_logits(plan, backbone, readers):
    cells = [job.arguments for job in plan(backbone)[1].values()]
    assert [each["method"] for each in cells if each.get("zero_shot")] == readers


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"shrinkage": [0]}, "above 0 and at most 1"),
        ({"shrinkge": [1]}, 'did you mean "shrinkage"'),
    ],
)
def test_a_heads_grid_is_checked(plan, grid, message):
    with pytest.raises(InputError, match=message):
        plan(grids={"lda": grid})
