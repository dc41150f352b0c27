import pytest

from frozencal.config.loading import load_config
from frozencal.errors import InputError
from frozencal.files import Fingerprints
from frozencal.workflow.experiment import plan_experiment
from tests.unit.data.examples import write_folders


def test_without_thumbnails_the_plan_loses_those_jobs_and_no_key_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(thumbnails):
        given = {"probing": {"settings": ["digits/resnet18"]}, "thumbnails": thumbnails}
        experiment = plan_experiment(load_config(given, []), Fingerprints(tmp_path / "prints"))
        return {(job.rule, job.output) for job in experiment.jobs.by_output.values()}

    private, usual = planned(False), planned(True)
    assert "audit_data" in dict(private)
    assert [rule for rule, _ in private ^ usual] == ["make_thumbnails"]


@pytest.mark.parametrize(
    ("pattern", "predict", "message"),
    [
        (None, None, "datasets.pets: .* have no groups"),
        (r"^(\d)", None, r'datasets.pets: .* several: "0" \(a, b\)'),
        (r"(\w)/", {"folder": "photos"}, "predict.group_pattern"),
        (r"(\w)/", {"folder": "photos", "group_pattern": "z"}, "does not match"),
    ],
)
def test_a_run_for_cases_stops_at_planning_without_them(
    pattern, predict, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_folders({"a": 5, "b": 5})
    given = {
        "datasets": {"pets": {"folder": "photos", "group_pattern": pattern}},
        "probing": {"settings": ["pets/resnet18"]},
        "analysis": {"answer_for": "group"},
        "predict": predict,
    }
    experiment = plan_experiment(load_config(given, []), Fingerprints())
    with pytest.raises(InputError, match=message):
        experiment.plan()
