import numpy as np
import pytest

from frozencal.config.loading import preset
from frozencal.workflow.jobs import Cost, Job
from frozencal.workflow.probing import sweep_cost
from frozencal.workflow.targets import SHARE_OF_PEAK, Machine, overview
from tests.workflow.harness import Project, features_project, write_feature_file

FOUR_CORES = Machine(cores=4, cpu_flops=340e9)


def test_a_sweep_asks_for_more_memory_than_it_was_seen_to_use():
    """190,000 training and 4,000 validation rows, 4,096 wide, took 3,902 MB."""
    assert 3902 < sweep_cost(190_000, 4096, 10, 25, 6, 2000).memory_mb < 2 * 3902


def test_memory_follows_the_splits_that_were_given(tmp_path):
    def asked(rows):
        project = features_project(tmp_path / str(rows[0]))
        write_feature_file(project.folder / "blobs.npz", rows=rows, width=64)
        cell = next(job for job in project.plan().jobs if job.rule == "probe_cell")
        return cell.cost.memory_mb

    more_features_mb = (9000 - 1000) * 64 * np.float32().nbytes / 1e6
    assert asked((9000, 500, 500)) - asked((1000, 500, 8500)) >= more_features_mb


def test_the_costs_of_few_rows_grow_no_faster_than_their_width(tmp_path):
    def costs(width):
        project = features_project(tmp_path / str(width))
        project.change(probing={"methods": ["ce", "lda"], "conditioning": "whiten"})
        write_feature_file(project.folder / "blobs.npz", rows=(60, 20, 20), width=width)
        jobs = [job for job in project.plan().jobs if job.rule in ("probe_cell", "audit_data")]
        assert len(jobs) == 3
        return np.array([(job.cost.flops, job.cost.memory_mb) for job in jobs])

    assert (costs(8000) / costs(800) <= [10, 1.1]).all()


def test_the_laptop_preset_is_priced_at_about_three_hours_and_says_what_was_shrunk(tmp_path):
    assert 2 < FOUR_CORES.seconds_for(Project(tmp_path, preset("laptop")).plan().jobs) / 3600 < 4
    assert f"{preset('laptop')['prompting']['views']} augmented views" in preset("laptop")["note"]


@pytest.mark.parametrize(
    ("count", "arguments", "gpu_flops", "seconds"),
    [
        (1, {}, None, 100 + 10),  # a job of one thread gains nothing from idle cores
        (32, {}, None, 2 * (100 + 10)),
        (1, {}, 1000, 100 + 10),  # nor from a GPU that it does not use
        (32, {"device": "auto"}, 1000, 32 * 0.1 + 8 * (10 + 2)),  # four at once, each opening it
    ],
)
def test_a_price_counts_only_the_cores_and_the_gpu_that_jobs_can_use(
    count, arguments, gpu_flops, seconds
):
    cost = Cost(100 * SHARE_OF_PEAK, seconds=10, gpu_shares=1)
    job = Job("probe_cell", "name", "key", [], arguments, cost)
    assert Machine(16, 16, gpu_flops).seconds_for([job] * count) == pytest.approx(seconds)


def test_a_price_is_never_below_the_longest_job_nor_shares_what_a_job_reserves():
    def job(seconds, threads=1):
        cost = Cost(0, seconds, threads=threads)
        return Job("probe_cell", "name", "key", [], {"device": "auto"}, cost)

    assert Machine(16, 16).seconds_for([job(1000), *[job(0)] * 15]) == 1000
    assert Machine(8, 16).seconds_for([job(100, threads=8)] * 8) == 800
    assert Machine(16, 16, 1000).seconds_for([job(100)] * 8) == 8 * (100 + 2)


def test_heads_and_prompts_share_a_gpu_and_a_whole_network_takes_it_all(tmp_path):
    jobs = Project(tmp_path, preset("laptop")).plan().jobs
    shares = {(job.rule, job.cost.gpu_shares) for job in jobs if job.takes_device}

    assert shares >= {("probe_cell", 1), ("fit_probes", 1), ("prompt_cell", 1), ("encode_part", 4)}
    assert len(shares) == len(dict(shares))


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"prompting": {"views": 200}}, "prompting.views"),
        ({"probing": {"epochs": 2500}}, "probing.grids"),
    ],
)
def test_the_overview_names_the_key_that_shrinks_the_costliest_stage(tmp_path, change, key):
    project = Project(tmp_path, preset("laptop"))
    project.change(**change)

    text = overview(project.plan(), FOUR_CORES)

    assert f"To shrink it, change {key}" in text
    assert "NOT MEASURED" in text


def test_shots_that_lie_within_others_are_priced_once(tmp_path):
    def encoding(shots):
        project = Project(tmp_path / str(shots), preset("laptop"))
        project.change(prompting={"shots": shots, "protocols": ["few_shot"]})
        jobs = project.plan().jobs
        return sum(job.cost.flops for job in jobs if "/augmented-" in job.label)

    assert encoding([1, 4, 16]) == encoding([16]) == 4 * encoding([4]) > 0
