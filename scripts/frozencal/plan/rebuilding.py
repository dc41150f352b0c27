"""The experiment that rebuilds tables and figures from an archive alone."""

from pathlib import Path

from frozencal.config.load import load_config
from frozencal.config.schema import Config
from frozencal.plan.experiment import Experiment
from frozencal.plan.jobs import RESULTS, Cost, Job, Jobs
from frozencal.plan.studies import Study, with_comparisons
from frozencal.storage.archive import EXPERIMENT_MEMBER, member_of, read_index
from frozencal.storage.files import read_json


def name_for_rebuild(archive: str) -> str:
    """The archived experiment's name, unless the original results are here under it."""
    name = load_config({"archive": archive, "name": read_index(archive)[0]["name"]}).name
    plan = Path(RESULTS, name, "plan.json")
    is_original = plan.exists() and "archive" not in read_json(plan, "plan")["config"]
    return f"{name}.rebuilt" if is_original else name


def plan_rebuild(config: Config) -> Experiment:
    assert config.archive
    jobs = Jobs()
    experiment, checksums = read_index(config.archive)

    def unpack(member: str) -> Job:
        arguments = {"member": member, "checksum": checksums[member]}
        return jobs.add("unpack_archive", member, arguments, unkeyed={"archive": config.archive})

    studies = []
    for index, study in enumerate(experiment["studies"]):
        description = {key: study[key] for key in study if key not in {"files", "settings"}}
        kinds = [kind for kind in study["files"] if kind != "significance"]
        files = {kind: unpack(member_of(index, kind, study["files"][kind])) for kind in kinds}
        cost = Cost(seconds=60, memory_mb=4000)
        files = with_comparisons(jobs, description, study["settings"], files, cost)
        studies.append(Study(description, study["settings"], files))
    return Experiment(config, jobs, studies, recorded=unpack(EXPERIMENT_MEMBER))
