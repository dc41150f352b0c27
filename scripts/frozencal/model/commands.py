"""The commands that need only a model's folder. Results go to stdout, and remarks to stderr."""

import json
import os
import sys
import warnings
from argparse import Namespace
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

from frozencal.errors import InputError, printable
from frozencal.files import to_plain
from frozencal.model.folder import require_room
from frozencal.model.labelling import holds_labels, stream_labels, write_labels
from frozencal.model.model import Model, load_model
from frozencal.model.promise import NOUNS
from frozencal.model.reader import READING_KEYS, listed
from frozencal.model.rules import Policy
from frozencal.registry import load_plugins

_REASONS = {
    "": "answered",
    "low confidence": "of low confidence",
    "changed image": "changed, and not sure enough for that",
    "few images": "of fewer images than were tested, and not sure enough for that",
    "no threshold": "left open, since the model has no threshold",
    "unfamiliar": "unfamiliar",
    "unreadable": "unreadable",
}


def run(options: Namespace) -> None:
    commands = {each.__name__: each for each in (predict, evaluate, recalibrate, export)}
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
    if output and output.exists() and not output.is_file():
        raise InputError(f"{output} is no plain file. Name one, or leave out --output to print.")
    if output and output.exists() and not (options.overwrite or holds_labels(output)):
        raise InputError(f"{output} exists. Give another name, or replace it with --overwrite.")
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
    found = model.evaluate(options.images, **_given(options, *READING_KEYS))
    if options.json:
        parts = {"assessment": to_plain(found.assessment), "promise": to_plain(found.promise)}
        print(json.dumps({"scores": found.scores, **parts}, indent=1))
    else:
        _say(found)


def recalibrate(model: Model, options: Namespace) -> None:
    if options.images is None and options.class_shares in (None, ["estimate"]):
        raise InputError("Give the images after the model, or --class-shares CLASS=SHARE ...")
    require_room(options.output, options.overwrite)
    keys = _given(options, *READING_KEYS, *(each.name for each in fields(Policy)))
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
    return f"Of {reasons.total():,} {noun}s: {', '.join(counts)}."


def _say(words: object) -> None:
    print(printable(str(words)))


def _remark(text: str) -> None:
    print(printable(text), file=sys.stderr)
