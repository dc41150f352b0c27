"""Every key of the configuration enters the key of a cached file, but for those listed here."""

import os
import subprocess
import sys
from typing import Literal, get_args, get_origin

import pytest
from pydantic import create_model

from frozencal.config import schema
from frozencal.config.checks import SCRIPTS
from frozencal.config.loading import defaults, load_config, overlay
from frozencal.files import Fingerprints
from frozencal.workflow.experiment import plan_experiment
from tests.unit.data.examples import write_folders

# These change what is published, or where and how a job runs, and no cached file.
UNKEYED = {
    *("name", "note", "paper", "parts", "export", "predict", "archive"),
    *("archive_logits", "archive_thumbnails", "data_dir", "device", "memory_mb"),
    "datasets.pets.title",
}
# These are refused, or ignored, in the dataset that the config below has.
OF_OTHER_SOURCES = {
    *("table", "features", "predictions", "embedded", "layout", "labels", "outputs", "normalize"),
    *("path", "classes", "sizes", "domains", "files", "manual"),
}
GIVEN = {
    "datasets": {"pets": {"folder": "photos", "domain_folders": True}},
    "backbones": {"net": {"library": "timm", "model": "resnet18", "checkpoint": "net.bin"}},
    "probing": {
        "settings": ["pets/net", "digits/resnet110", "stl10/resnet18", "stl10/resnet50"],
        "methods": ["ce", "calshift"],
        "variants": ["1L"],
        "seeds": [1],
    },
    "prompting": {"settings": ["pets/clip_b16"], "methods": ["zero_shot", "calshift", "focal"]},
    "shift": {"corruptions": ["blur"], "strengths": [1]},
}
SECTIONS = {
    "": schema.Config,
    "probing.": schema.Probing,
    "prompting.": schema.Prompting,
    "prompting.protocols.few_shot.": schema.Protocol,
    "shift.": schema.Shift,
    "analysis.": schema.Analysis,
    "datasets.pets.": schema.Dataset,
    "backbones.net.": schema.Backbone,
    "backbones.resnet110.train.": schema.CnnRecipe,
}
# Another value, where none follows from the key's type and present value.
OTHER = {
    "skip": ["stl10"],
    "plugins": ["metric.py"],
    "parts": {"mine": ["*"]},
    "paper": ["probing"],
    "predict": {"folder": "photos", "model": "pets"},
    "archive": "net.bin",
    "probing.settings": ["pets/net"],
    "probing.methods": ["ce"],
    "probing.variants": ["2L"],
    "probing.conditioning": ["whiten"],
    "probing.validation": "split",
    "probing.grids": {"calshift": {"lambda1": [0.3]}},
    "prompting.settings": ["pets/siglip_b16"],
    "prompting.methods": ["coop"],
    "prompting.grids": {"focal": {"gamma": [1]}},
    "prompting.protocols": ["base_to_new"],
    "prompting.protocols.few_shot.settings": ["pets/siglip_b16"],
    "prompting.protocols.few_shot.methods": ["coop"],
    "prompting.protocols.few_shot.classes": "base",
    "shift.corruptions": ["noise"],
    "shift.test_on": {"stl10": ["cifar10"]},
    "analysis.calibrators": ["ts"],
    "analysis.catch": {"a": 0.9},
    "datasets.pets.find_relatives": False,
    "datasets.pets.folder": "others",
    "datasets.pets.root": "others",
    "datasets.pets.more_labels": ["more.csv"],
    "datasets.pets.columns": {"label": "y"},
    "datasets.pets.encoding": "cp1250",
    "datasets.pets.group_pattern": r"(\d+)",
    "datasets.pets.intensity_range": [0, 9],
    "datasets.pets.train_domains": ["indoor"],
    "datasets.pets.unreadable": "skip",
    "datasets.pets.masks": "keep",
    "datasets.pets.test_only": False,
    "datasets.pets.template": "a {}",
    "datasets.pets.names": {"a": "cat"},
    "backbones.net.library": "torchvision",
    "backbones.net.checkpoint": "other.bin",
    "backbones.net.arguments": {"depth": 2},
    "backbones.net.mean": [0, 0, 0],
    "backbones.net.std": [1, 1, 1],
    "backbones.net.miniature": {"captions": "digits", "image_tower": "resnet18", "recipe": {}},
}
COVERED_BY_THEIR_SECTIONS = {
    *("datasets", "backbones", "probing", "prompting", "shift", "analysis", "backbones.net.train")
}
KEYS = [
    (prefix + name, field.annotation)
    for prefix, section in SECTIONS.items()
    for name, field in section.model_fields.items()
    if prefix + name not in COVERED_BY_THEIR_SECTIONS
    and not (section is schema.Dataset and name in OF_OTHER_SOURCES)
]


@pytest.fixture(scope="module")
def keys_of(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("keys")
        patch.chdir(folder)
        classes = [f"{domain}/{name}" for domain in ("indoor", "outdoor") for name in "ab"]
        write_folders(dict.fromkeys(classes, 3))
        write_folders(dict.fromkeys(classes, 3), "others")
        (folder / "more.csv").write_text("path,label,domain\nothers/indoor/a/000.png,a,indoor")
        for name in ("net.bin", "other.bin"):
            (folder / name).write_text(name)
        (folder / "metric.py").write_text("@metric\ndef mine(answers): ...")
        yield lambda config: {
            job.key for job in plan_experiment(config, Fingerprints()).jobs.by_output.values()
        }


@pytest.fixture(scope="module")
def usual(keys_of):
    config = load_config(GIVEN)
    return config.model_dump(), keys_of(config)


def candidates(annotation, value):
    """Values that the type allows, near the present one."""
    if get_origin(annotation) is Literal:
        return [*get_args(annotation), 7]
    if annotation is bool:
        return [not value]
    if annotation is int:
        return [value + 1 if isinstance(value, int) else 9]
    if annotation is float:
        return [(value or 0.6) / 2]
    if annotation is str:
        return [f"{value or ''}x"]
    if get_origin(annotation) is list:
        return [[each] for each in candidates(get_args(annotation)[0], value and value[0])]
    return [each for inner in get_args(annotation) for each in candidates(inner, value)]


@pytest.mark.parametrize(("key", "annotation"), KEYS, ids=dict(KEYS))
def test_another_value_changes_a_cached_files_key(keys_of, usual, key, annotation):
    (present, before), path = usual, key.split(".")
    for name in path:
        present = present[name]
    value = (
        OTHER[key]
        if key in OTHER
        else next(each for each in candidates(annotation, present) if each != present)
    )
    changed = section = overlay(defaults(), GIVEN)
    changed["prompting"] = changed["prompting"] | {"protocols": {"few_shot": {}}}
    for name in path[:-1]:
        section[name] = section = dict(section[name])
    section[path[-1]] = overlay({"": present}, {"": value})[""] if "grids" in key else value
    if path[-1] == "miniature":
        del section["checkpoint"]
    after = keys_of(schema.Config.model_validate(changed))
    assert (after != before) == (key not in UNKEYED)


@pytest.mark.parametrize("section", ["probing", "prompting", "analysis"])
def test_a_new_key_that_no_job_takes_stops_planning(keys_of, section):
    config = load_config(GIVEN)
    old = getattr(config, section)
    wider = create_model("Wider", __base__=type(old), momentum=(float, 0.9))
    setattr(config, section, wider(**old.model_dump()))
    with pytest.raises((TypeError, KeyError), match="momentum"):
        keys_of(config)


def test_a_new_key_of_a_backbone_is_in_the_keys_with_no_further_word(keys_of, usual):
    config = load_config(GIVEN)
    wider = create_model("Wider", __base__=schema.Backbone, sharpen=(bool, True))
    config.backbones["net"] = wider(**config.backbones["net"].model_dump())
    assert keys_of(config) != usual[1]


def test_planning_imports_no_torch(tmp_path):
    script = (
        "import sys, frozencal.workflow.run as run; run.Planner({}, []);"
        "sys.exit(', '.join({'torch', 'matplotlib', 'sklearn'} & {*sys.modules}) or 0)"
    )
    path = {"PYTHONPATH": str(SCRIPTS)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | path, check=True)
