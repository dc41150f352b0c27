"""Selecting a manifest's rows: splits, domains, base classes and shots."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from frozencal.arrays import Array
from frozencal.data.manifest import Manifest
from frozencal.errors import InputError
from frozencal.features import base_class_count
from frozencal.findings import Finding


@dataclass(frozen=True, kw_only=True)
class RowSelection:
    """The keywords of `select_rows`, as a job is given them."""

    splits: Sequence[str]
    domains: Sequence[str] | None = None
    exclude_domains: Sequence[str] | None = None
    base_classes: bool = False
    shots: int | None = None
    seed: int | None = None


def lottery(keys: Iterable[str], seed: object) -> Array:
    """A random number for each key that depends on that key and the seed alone."""
    digests = (hashlib.blake2b(f"{seed}:{key}".encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8")


def select_rows(
    manifest: Manifest,
    *,
    splits: Sequence[str],
    domains: Sequence[str] | None = None,
    exclude_domains: Sequence[str] | None = None,
    base_classes: bool = False,
    shots: int | None = None,
    seed: int | None = None,
) -> Manifest:
    """Keep the matching rows, in order. With one seed, fewer shots are a subset of more."""
    rows = manifest.rows
    classes = manifest.classes
    if base_classes:
        classes = classes[: base_class_count(len(classes))]
    keep = rows["split"].isin(splits) & (rows["label"] < len(classes))
    if domains is not None:
        keep &= rows["domain"].isin(domains)
    rows = rows[keep & ~rows["domain"].isin(exclude_domains or [])]

    warnings = []
    if shots is not None:
        shuffled = rows.iloc[np.argsort(lottery(rows["id"], f"shots{seed}"))]
        rows = shuffled.groupby("label").head(shots).sort_index()
        counts = np.bincount(rows["label"], minlength=len(classes))
        if short := {name: n for name, n in zip(classes, counts, strict=True) if n < shots}:
            warnings.append(
                Finding("few_shots", shots=shots, is_training="train" in splits, counts=short)
            )
    if rows.empty:
        where = f" in {', '.join(domains)}" if domains else ""
        where += f" outside {', '.join(exclude_domains)}" if exclude_domains else ""
        where += " of the base classes" if base_classes else ""
        raise InputError(
            f"The dataset has no {' or '.join(splits)} images{where}. "
            "Check its splits, domains and limit."
        )
    return manifest.with_rows(rows, *warnings)
