"""docs/recipes.md, run from its own text. Only the backbone and the methods are made smaller."""

import re
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

import frozencal
from frozencal.cli import COMMANDS, main
from tests.unit.backbones.tiny import write_tiny_checkpoint
from tests.workflow.harness import ROOT, TINY_CNN, Project, write_image

pytestmark = [
    pytest.mark.xdist_group("recipes"),
    pytest.mark.filterwarnings("ignore::frozencal.findings.FindingWarning"),
]

SMALL = {
    "backbones": {"tiny": TINY_CNN},
    "probing": {"methods": ["lda"], "folds": 2, "seeds": [1, 2]},
    "analysis": {"resamples": 100, "calibrators": ["ts"], "rehearse": False, "target_error": 0.2},
    "thumbnails": False,
}
CLASSES = ("cat", "dog", "eel")


def write_photos(folder, counts, start, classes=CLASSES, name="{label}/{label}{number}.png"):
    for tint, (label, count) in enumerate(zip(classes, counts, strict=True)):
        for number in range(start, start + count):
            write_image(Path(folder, name.format(label=label, number=number)), tint, number)


def steps(heading):
    page = (ROOT / "docs/recipes.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```", section, re.S)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recipes"), SMALL)
    write_tiny_checkpoint(project.folder / "tiny.safetensors")
    return project


@pytest.fixture
def follow(project, capsys):
    """Runs one block of the page, and returns all that it printed."""

    def command(program, *arguments):
        if program != "frozencal":
            subprocess.run([program, *arguments], check=True)
        elif arguments[0] in COMMANDS:
            main(list(arguments))
        else:
            print(project.run(*arguments, "backbone=tiny").text)

    def block(step):
        language, text = step
        if language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                command(*shlex.split(line))
        return "".join(capsys.readouterr())

    with chdir(project.folder):
        yield block


def test_the_labelling_loop_and_then_watching_its_model(follow):
    write_photos("photos", [30] * 3, 0)
    write_photos("unlabelled", [45] * 3, 100, name="{label} {number}.png")
    write_photos("spot_check", [20] * 3, 200)
    write_photos("this_week", [15] * 3, 300, name="{label}{number}.png")
    first, second, compare_and_ship = steps("The labelling loop")

    assert "the one that it replaces" not in follow(first)
    table = pd.read_csv("next.csv")
    table["label"] = table["path"].str.extract(r"/(\w+) ")[0].where(table.index % 5 > 0)
    table.to_csv("next.csv", index=False)
    told = follow(second)

    old, new = map(frozencal.load_model, ("old_model", "results/photos/models"))
    assert new.promise.images - old.promise.images == table["label"].count() > 20
    assert re.search(r"The test set is the same\.\n  On 18 images.*\n.*\n  Accuracy", told)
    again = new.suggest("unlabelled", 135)["path"]
    assert set(again).isdisjoint(table.dropna()["path"])
    assert new.suggest("photos").empty
    assert frozencal.compare(old, new, "photos").images == 18
    assert "On 60 images" in follow(compare_and_ship)
    assert Path("model.onnx").exists()

    predict, in_a_program, check = steps("Watching a live model")
    assert "No drift was found" in follow(predict)
    assert follow(in_a_program) == "No drift.\n"
    assert "within the target" in (said := follow(check)) or "meets the target" in said
    Path("spot_check/dog").rename("spot_check/other")
    with pytest.raises(SystemExit, match="counting the classes that it lacks"):
        follow(check)


def test_screening_for_a_rare_class(follow):
    classes = ("sound", "cracked")
    write_photos("parts", [130, 35], 0, classes)
    write_photos("new_parts", [40, 10], 200, classes, name="{label}{number}.png")

    told = [follow(step) for step in steps("Screening for a rare class")]

    [catch] = frozencal.load_model("results/parts/models").promise.catches
    assert (catch.name, catch.share, catch.needed) == ("cracked", 0.9, None)
    assert 9 <= int(re.fullmatch(r"Inspect (\d+) of 50 parts.\n", told[-1])[1]) < 30


def test_one_answer_for_a_case(follow):
    for view in range(2):
        for folder, name, start in [("listings", "{label}/", 0), ("new_listings", "", 50)]:
            for tint, label in enumerate(CLASSES):
                for number in range(start, start + 15):
                    file = f"{folder}/{name.format(label=label)}{label}{number}_{view}.png"
                    write_image(Path(file), tint, 1000 * view + number)

    [step] = steps("One answer for a case")
    follow(step)

    answers = pd.read_csv("answers.csv")
    assert list(answers["images"]) == [2] * 45
    assert (answers["label"] == answers["group"].str[:3]).mean() > 0.8
    assert len(frozencal.load_model("results/listings/models").tested) == 9
