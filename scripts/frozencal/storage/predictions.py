"""The predictions file."""

from collections.abc import Sequence

from frozencal.findings import Finding, pack_findings, unpack_findings
from frozencal.records.arrays import Array, Streamed
from frozencal.records.heads import Run
from frozencal.records.predictions import Block
from frozencal.storage.arrays import read_arrays, write_arrays
from frozencal.storage.features import pack_examples, unpack_examples
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain


def write_predictions(
    path: PathLike,
    blocks: Sequence[Block[Array]] | Sequence[Block[Streamed]],
    warnings: Sequence[Finding] = (),
) -> None:
    arrays: dict[str, Array | Streamed] = {}
    entries = []
    for index in range(len(blocks)):
        block = blocks[index]
        arrays |= {f"{index}/logits": block.logits, **pack_examples(block.examples, f"{index}/")}
        arrays |= {f"{index}/drift/{run}": drift for run, drift in block.drift.items()}
        runs = [to_plain(run) for run in block.runs]
        entries.append(
            {
                "eval_set": block.eval_set,
                "subset": block.subset,
                "runs": runs,
                "drift": list(block.drift),
            }
        )
    write_arrays(
        path, "predictions", arrays, {"blocks": entries, "warnings": pack_findings(warnings)}
    )


def read_predictions(path: PathLike) -> tuple[list[Block[Array]], list[Finding]]:
    """Return the blocks, and the warnings raised on the way to them."""
    arrays, metadata = read_arrays(path, "predictions")
    blocks = [
        Block(
            entry["eval_set"],
            entry["subset"],
            unpack_examples(arrays, f"{index}/"),
            from_plain(list[Run], entry["runs"], path),
            arrays[f"{index}/logits"],
            {run: arrays[f"{index}/drift/{run}"] for run in entry.get("drift", [])},
        )
        for index, entry in enumerate(metadata["blocks"])
    ]
    return blocks, unpack_findings(metadata["warnings"])


def read_logits(path: PathLike) -> list[Block[Array]]:
    """The blocks of a file under results/NAME/logits/."""
    return read_predictions(path)[0]
