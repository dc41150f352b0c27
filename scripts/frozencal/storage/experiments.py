"""The experiment file."""

from dataclasses import replace

from frozencal.methods.declarations import built_in_methods
from frozencal.records.experiment import Experiment, StudyEntry
from frozencal.storage.files import PathLike, read_json, write_json
from frozencal.storage.records import from_plain, to_plain


def write_experiment(path: PathLike, experiment: Experiment) -> None:
    plain = to_plain(experiment)
    studies = zip(experiment.studies, plain["studies"], strict=True)
    plain["studies"] = [{"id": study.id, **fields} for study, fields in studies]
    write_json(path, "experiment", plain)


def read_experiment(path: PathLike) -> Experiment:
    return experiment_from_plain(read_json(path, "experiment"), path)


def experiment_from_plain(plain: object, path: PathLike) -> Experiment:
    experiment = from_plain(Experiment, plain, path)
    return replace(experiment, studies=[_with_methods(study) for study in experiment.studies])


def _with_methods(study: StudyEntry) -> StudyEntry:
    """The first release did not record its methods' titles and roles."""
    return study if study.methods else replace(study, methods=built_in_methods(study.track))
