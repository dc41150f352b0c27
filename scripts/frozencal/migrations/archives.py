"""Reading an archive of any release as if it were today's.

Those of 0.1.0 describe no methods and hold no finalists. Both are made here, as they are read.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

from frozencal.analysis import archive as stored
from frozencal.analysis.studies import Experiment
from frozencal.files import PathLike, digest
from frozencal.registry import built_in_methods

_FINALIST = "finalist.safetensors"


def read_index(archive: PathLike) -> tuple[Experiment, dict[str, str]]:
    """The experiment's description, and a checksum for each member that can be unpacked."""
    experiment, checksums = stored.read_index(archive)
    studies, made = [], {}
    for index, study in enumerate(experiment.studies):
        files = dict(study.files)
        if study.model_name and "finalist" not in files:
            files["finalist"] = _FINALIST
            made[_finalist_member(index)] = digest(checksums)  # of all that it is made from
        methods = study.methods or built_in_methods(study.track)
        studies.append(replace(study, files=files, methods=methods))
    return replace(experiment, studies=studies), checksums | made


def unpack_member(archive: PathLike, output: PathLike, *, member: str, checksum: str) -> None:
    if member in stored.read_index(archive)[1]:
        stored.unpack_member(archive, output, member=member, checksum=checksum)
    else:
        _make_finalist(archive, output, member)


def _make_finalist(archive: PathLike, output: PathLike, member: str) -> None:
    # Planning reads the index, and should not wait for these.
    from frozencal.migrations.first_recommendation import recommend
    from frozencal.model.recommendation import write_finalist

    experiment, checksums = read_index(archive)
    own = {_finalist_member(i): study for i, study in enumerate(experiment.studies)}[member]
    with tempfile.TemporaryDirectory() as scratch:
        rivals = []
        for index, study in enumerate(experiment.studies):
            if study.model_name == own.model_name:
                results = stored.member_of(index, "results", study.files["results"])
                file = Path(scratch, str(index))
                stored.unpack_member(archive, file, member=results, checksum=checksums[results])
                rivals.append((study, file))
        target_error = experiment.config["analysis"]["target_error"]
        finalist = recommend(rivals, experiment.settings, target_error)
        # That release chose among all of a dataset's studies at once, so only one has a finalist.
        is_own = finalist and finalist.recommendation.study == own.id
        write_finalist(output, finalist if is_own else None)


def _finalist_member(study_index: int) -> str:
    return stored.member_of(study_index, "finalist", _FINALIST)
