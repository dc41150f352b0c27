from frozencal.config.loading import load_config
from frozencal.files import Fingerprints
from frozencal.workflow.experiment import plan_experiment


def test_without_thumbnails_the_plan_loses_those_jobs_and_no_key_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def planned(thumbnails):
        given = {"probing": {"settings": ["digits/resnet18"]}, "thumbnails": thumbnails}
        experiment = plan_experiment(load_config(given, []), Fingerprints(tmp_path / "prints"))
        return {(job.rule, job.output) for job in experiment.jobs.by_output.values()}

    private, usual = planned(False), planned(True)
    assert "audit_data" in dict(private)
    assert [rule for rule, _ in private ^ usual] == ["make_thumbnails"]
