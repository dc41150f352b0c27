"""Pack all that rebuilding the tables and figures takes."""

from collections.abc import Sequence
from pathlib import Path

from frozencal.analysis.archive import EXPERIMENT_MEMBER, member_of, write_archive
from frozencal.analysis.studies import read_experiment


def run(
    output: str,
    *,
    experiment: str,
    logits: Sequence[str],
    plugins: Sequence[str],
    thumbnails: bool,
) -> None:
    """Significance is left out, since a rebuild tests it again."""
    members = {EXPERIMENT_MEMBER: Path(experiment)}
    members |= {f"objectives/{i}-{Path(file).name}": Path(file) for i, file in enumerate(plugins)}
    left_out = {"significance"} if thumbnails else {"significance", "thumbnails"}
    for index, study in enumerate(read_experiment(experiment).studies):
        files = {kind: Path(path) for kind, path in study.files.items() if kind not in left_out}
        if logits:
            files["logits"] = Path(logits[index])
        members |= {member_of(index, kind, path): path for kind, path in files.items()}
    write_archive(output, members)
