"""The audit file: a row for each finding, with the rest of the audit as metadata."""

import pyarrow as pa

from frozencal.records.audit import Audit
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain
from frozencal.storage.tables import read_table, write_table


def write_audit(path: PathLike, audit: Audit | None) -> None:
    """`audit` is None if the study gave no model to look through."""
    plain = to_plain(audit) if audit else {}
    write_table(path, "audit", pa.Table.from_pylist(plain.pop("findings", [])), plain)


def read_audit(path: PathLike) -> Audit | None:
    table, rest = read_table(path, "audit")
    return from_plain(Audit, rest | {"findings": table.to_pylist()}, path) if rest else None
