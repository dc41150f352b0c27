"""Take one set from a user's features or predictions."""

from pathlib import Path

from frozencal.data.feature_files import read_precomputed
from frozencal.data.manifest import RowSelection, read_manifest, select_rows
from frozencal.features import write_features


def run(output: Path, *, manifest: Path, selection: RowSelection, normalize: bool = False) -> None:
    selected = select_rows(read_manifest(manifest), **vars(selection))
    found = read_precomputed(selected, normalize=normalize)
    write_features(
        output,
        found.values,
        found.final_width,
        selected.examples(),
        class_names=selected.class_names,
        head=found.head,
        columns=found.columns,
        warnings=found.warnings,
    )
