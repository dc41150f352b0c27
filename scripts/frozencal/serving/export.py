"""Write each recommended classifier as a folder that needs nothing else."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from frozencal.backbones.stored import read_weights
from frozencal.records.heads import Heads
from frozencal.serving.card import BACKBONE_FILE, CARD_FILE, HEAD_FILE
from frozencal.storage.features import read_features
from frozencal.storage.files import PathLike, Record, atomic, file_digest, read_json, write_json
from frozencal.storage.heads import read_heads, write_heads


def export_models(output: PathLike, *, tables: PathLike, studies: Mapping[str, Record]) -> None:
    Path(output).mkdir(parents=True, exist_ok=True)
    chosen = read_json(Path(tables, "recommendations.json"), "recommendations")["recommendations"]
    for recommendation in chosen:
        study = studies[recommendation["study"]]
        _export(Path(output, study["folder"]), recommendation, study)


def _export(folder: Path, recommendation: Record, study: Record) -> None:
    run = recommendation["run"]
    # Zero-shot is stored once, under no seed in particular.
    wanted = {k: v for k, v in run.items() if k != "seed" or run["method"] != "zero_shot"}
    head = next(
        head
        for file in study["heads"]
        for head in read_heads(file).heads
        if wanted.items() <= vars(head.run).items()
    )
    features = read_features(study["features"])
    write_heads(folder / HEAD_FILE, Heads([head], features.examples.classes))

    backbone: Record = {"name": recommendation["backbone"]}
    preprocessing = None
    if study["weights"]:
        with atomic(folder / BACKBONE_FILE) as partial:
            shutil.copyfile(study["weights"], partial)
        weights = read_weights(study["weights"])
        backbone |= {
            "library": weights.library,
            "model": weights.model,
            "sha256": file_digest(study["weights"]),
            "options": study["options"],
            "miniature": study["miniature"],
        }
        preprocessing = asdict(weights.preprocessing.with_options(study["options"]))

    card = {
        **{key: recommendation[key] for key in ("dataset", "track", "method", "run", "reason")},
        "backbone": backbone,
        "preprocessing": preprocessing,
        "features": {
            "width": head.weight.shape[1],
            "final_width": features.final_width,
            "middle_width": features.values.shape[-1] - features.final_width,
            "normalize": study["normalize"],
        },
        "classes": list(features.examples.classes),
        "class_names": list(features.class_names),
        **{key: recommendation[key] for key in ("calibrator", "threshold", "target_error")},
        "scores": {split: recommendation[split] for split in ("validation", "test")},
    }
    write_json(folder / CARD_FILE, "model", card)
