"""The commands that need only a model's folder. Results go to stdout, and remarks to stderr."""

import json
import os
import re
import shlex
import sys
import warnings
from argparse import Namespace
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

from frozencal.errors import InputError, printable
from frozencal.files import to_plain
from frozencal.findings import Finding, warn
from frozencal.model import comparing
from frozencal.model.folder import require_room
from frozencal.model.labelling import stream_labels, write_labels
from frozencal.model.model import Model, load_model
from frozencal.model.promise import NOUNS
from frozencal.model.reader import READING_KEYS, listed
from frozencal.model.rules import Policy
from frozencal.model.suggesting import as_label_table, require_count
from frozencal.registry import load_plugins
from frozencal.sentences import counted
from frozencal.spreadsheets import csv_text, write_csv

_LABELLED_KEYS = (*READING_KEYS, "find_relatives")
_UNDECODED = re.compile(r"[\ud800-\udfff]")  # bytes of a file's name, which no table can hold
_REASONS = {
    "": "answered",
    "low confidence": "of low confidence",
    "changed image": "of too little confidence for images that look changed",
    "few images": "of too little confidence for cases with so few images",
    "no threshold": "left open, since the model has no threshold",
    "unfamiliar": "unfamiliar",
    "unreadable": "unreadable",
}


def run(options: Namespace) -> None:
    commands = {
        each.__name__: each for each in (predict, suggest, evaluate, compare, recalibrate, export)
    }
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _remark(f"Warning: {message}")
        try:
            load_plugins(options.plugin)
            model = load_model(options.model, getattr(options, "device", "cpu"))
            commands[options.command](model, options)
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}. Check the path.") from error


def predict(model: Model, options: Namespace) -> None:
    output, [first, *others] = options.output, options.images
    if output:
        _require_free(output, options.overwrite)
    files = [Path(str(each)) for each in listed(options.images)]
    root = first if first.is_dir() and not others else None
    if output:
        reasons, drift = write_labels(output, model, files, root, options.group_pattern)
    else:
        reasons, drift = stream_labels(sys.stdout, model, files, root, options.group_pattern)
    tally = _tally(reasons, NOUNS[model.promise.answer_for])
    _remark(tally + (f" The rows are in {output}." if output else ""))
    if model.threshold is None:
        _remark(str(model.promise))
    if drift:
        _remark(str(drift))


def evaluate(model: Model, options: Namespace) -> None:
    found = model.evaluate(options.images, **_given(options, *_LABELLED_KEYS))
    if options.json:
        parts = {
            name: to_plain(getattr(found, name))
            for name in ("assessment", "promise", "other_classes")
        }
        domains = {name: to_plain(each) for name, each in found.domains.items()}
        whole = {"scores": found.scores, **parts, "domains": domains, "misses": found.misses}
        print(json.dumps(whole, indent=1))
    else:
        _say(found)
    if options.check and found.misses:
        sys.exit(printable(f"The check failed: {'; '.join(found.misses)}."))


def compare(model: Model, options: Namespace) -> None:
    new = load_model(options.new_model, options.device)
    found = comparing.compare(model, new, options.images, **_given(options, *_LABELLED_KEYS))
    if options.json:
        print(json.dumps(to_plain(found), indent=1))
    else:
        _say(found)


def suggest(model: Model, options: Namespace) -> None:
    output = options.output
    if output:
        _require_free(output, options.overwrite)
    require_count(options.count)
    files = listed(options.images)
    for file in (odd := {file for file in files if _UNDECODED.search(str(file))}):
        warn(Finding("image_left_out", path=str(file), cause="its name is not UTF-8"))
    files = model.images().readable([file for file in files if file not in odd])
    table = as_label_table(model.suggest(files, options.count), output.parent if output else Path())
    if output:
        write_csv(output, table)
    else:
        print(printable(csv_text(table)), end="")
    words = f"Chose {len(table):,} of {len(files):,} images."
    if len(table) < min(options.count, len(files)):
        words += " The others are labelled already, or are near copies."
    if output and len(table):
        words += (
            f" Fill in the `label` column of {output}, where you can. Then train as before, with "
            f"{shlex.quote(f'more_labels={output}')} after images=."
        )
    _remark(words)


def recalibrate(model: Model, options: Namespace) -> None:
    if options.images is None and options.class_shares in (None, ["estimate"]):
        raise InputError("Give the images after the model, or --class-shares CLASS=SHARE ...")
    require_room(options.output, options.overwrite)
    keys = _given(options, *_LABELLED_KEYS, *(each.name for each in fields(Policy)))
    if "catch" in keys:
        catch = _by_class("--catch", keys["catch"], "none")
        keys["catch"] = None if catch == "none" else catch
    shares = options.class_shares and _by_class("--class-shares", options.class_shares, "estimate")
    new = model.recalibrate(
        options.images, calibrator=options.calibrator, class_shares=shares, **keys
    )
    new.save(options.output, overwrite=options.overwrite)
    _say(f"{new.card['history'][-1]} The new model is in {options.output}.")
    if shift := new.shift:
        named = zip(new.classes, shift.shares, strict=True)
        _say("Class shares: " + ", ".join(f"{name} {share:.1%}" for name, share in named))
    _say(new.promise)


def export(model: Model, options: Namespace) -> None:
    gap = model.export_onnx(options.onnx, overwrite=options.overwrite)
    print(f"Wrote {options.onnx}. On test inputs it differs from the model by at most {gap:.1e}.")


def _require_free(output: Path, may_replace: bool) -> None:
    """Even our own earlier table is kept, since the user may have filled it in."""
    if output.exists() and not output.is_file():
        raise InputError(f"{output} is no plain file. Name one, or leave out --output to print.")
    if output.exists() and not may_replace:
        raise InputError(f"{output} exists. Give another name, or replace it with --overwrite.")


def _given(options: Namespace, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in vars(options).items() if key in keys}


def _by_class(option: str, words: list[str], otherwise: str) -> str | dict[str, float]:
    if words == [otherwise]:
        return otherwise
    try:
        return {name: float(share) for name, share in (word.rsplit("=", 1) for word in words)}
    except ValueError as error:
        raise InputError(
            f'{option} takes "{otherwise}", or a CLASS=SHARE for each class: cat=0.9 dog=0.1.'
        ) from error


def _tally(reasons: Counter[str], noun: str) -> str:
    counts = [
        f"{reasons[reason]:,} {words}" for reason, words in _REASONS.items() if reasons[reason]
    ]
    counts += [f"{n:,} that {reason}" for reason, n in reasons.items() if reason not in _REASONS]
    return f"Of {counted(reasons.total(), noun)}: {'; '.join(counts)}."


def _say(words: object) -> None:
    print(printable(str(words)))


def _remark(text: str) -> None:
    print(printable(text), file=sys.stderr)
