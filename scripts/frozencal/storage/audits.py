"""The audit file: a row for each finding, with the rest of the audit as metadata."""

import pyarrow as pa

from frozencal.records.audit import Audit
from frozencal.storage.files import PathLike
from frozencal.storage.records import from_plain, to_plain
from frozencal.storage.tables import read_table, write_table


def write_audit(path: PathLike, audit: Audit) -> None:
    plain = to_plain(audit)
    write_table(path, "audit", pa.Table.from_pylist(plain.pop("findings")), plain)


def read_audit(path: PathLike) -> Audit:
    table, metadata = read_table(path, "audit")
    return from_plain(Audit, metadata | {"findings": table.to_pylist()}, path)
