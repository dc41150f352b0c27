"""The heads file."""

from frozencal.findings import pack_findings, unpack_findings
from frozencal.records.heads import Head, Heads, Run
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain


def write_heads(path: PathLike, trained: Heads) -> None:
    arrays = {
        f"{index}/{name}": array
        for index, head in enumerate(trained.heads)
        for name, array in {"weight": head.weight, "bias": head.bias, **head.extras}.items()
    }
    heads = [
        {"run": to_plain(head.run), "unit_length": head.unit_length, "extras": list(head.extras)}
        for head in trained.heads
    ]
    metadata = {
        "heads": heads,
        "classes": [*trained.classes],
        "warnings": pack_findings(trained.warnings),
    }
    write_arrays(path, "heads", arrays, metadata)


def read_heads(path: PathLike) -> Heads:
    arrays, metadata = read_arrays(path, "heads")
    heads = [
        Head(
            from_plain(Run, entry["run"], path),
            arrays[f"{index}/weight"],
            arrays[f"{index}/bias"],
            entry["unit_length"],
            {name: arrays[f"{index}/{name}"] for name in entry["extras"]},
        )
        for index, entry in enumerate(metadata["heads"])
    ]
    return Heads(heads, metadata["classes"], unpack_findings(metadata["warnings"]))
