import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest

from frozencal.methods.declarations import BUILT_IN, built_in, declared_in
from frozencal.methods.syntax import PACKAGE
from frozencal.plan.code_keys import code_key, method_key
from frozencal.plan.source.reach import Place, reach

LOSSES = '''
SCALE = 2

@objective
def first(logits):
    """Says what it does."""
    return SCALE * logits.cross_entropy

@objective
def second(logits):
    return first(logits) + 1

@frozencal.objective(title="Third")
def third(logits):
    return logits.rival + 3
'''


@pytest.fixture
def keys(tmp_path):
    numbers = itertools.count()

    def of(text):
        file = tmp_path / f"{next(numbers)}.py"
        file.write_text(text)
        return {each.name: method_key(each) for each in declared_in(file)}

    return of


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("Says what it does.", "Other words.", set()),
        ("SCALE = 2", "SCALE  =  (2)  # why", set()),
        ("+ 3", "+ 4", {"third"}),
        ("+ 1", "+ 2", {"second"}),
        ("SCALE * logits", "SCALE + logits", {"first", "second"}),
        ("SCALE = 2", "SCALE = 3", {"first", "second"}),
        ('"Third"', '"The third"', set()),
        ("SCALE = 2", "SCALE = 2; torch.manual_seed(0)", {"first", "second", "third"}),
    ],
)
def test_an_edit_changes_the_keys_of_the_objectives_that_it_can_affect(keys, old, new, changed):
    before, after = keys(LOSSES), keys(LOSSES.replace(old, new))
    assert {name for name in before if before[name] != after[name]} == changed


@pytest.mark.parametrize(
    ("call", "reached"),
    [
        ("logits", set()),
        ("focal(logits)", {"focal"}),
        ('OBJECTIVES["v1"](logits)', {"v1"}),
        ('find("v2")(logits)', {"v2"}),
        ("OBJECTIVES[name](logits)", set(built_in("objective"))),
    ],
)
def test_a_method_reaches_the_built_in_ones_that_it_can_run(tmp_path, call, reached):
    file = tmp_path / "mine.py"
    file.write_text(
        "from frozencal import objective\n"
        "from frozencal.training.objectives import focal\n"
        "from frozencal.training.registry import OBJECTIVES\n"
        f"@objective\ndef mine(logits): return {call}"
    )
    names = {place.name for place in reach([Place(file, "mine")], [], BUILT_IN)}
    assert "Objective" in names
    assert {
        n for n, each in built_in("objective").items() if each.definition.name in names
    } == reached


@pytest.fixture
def key_of(tmp_path):
    """The key of main.py in a package of the given files."""
    numbers = itertools.count()

    def of(**files):
        folder = tmp_path / str(next(numbers)) / "package"
        folder.mkdir(parents=True)
        for name, text in files.items():
            (folder / f"{name}.py").write_text(text)
        return code_key(folder / "main.py")

    return of


def function(body):
    return "def run(x):\n" + "".join(f"    {line}\n" for line in body.split("\n"))


HELPERS = """
def words(x):
    unit = "WORD" if x == 1 else "many WORD"
    return f"{x} {unit} WORD"

def failure(x):
    return ValueError(f"WORD {x}")

def flaw(x):
    if x < 0:
        return "WORD"
    return f"WORD {x}" if x > 9 else ""

def train(x):
    return x.mean("WORD")

class OddError(Exception):
    def __init__(self, x):
        super().__init__(f"{x} WORD")

HINT = "WORD"
"""


@pytest.fixture
def changes(key_of):
    def when_reworded(body):
        files = {"main": "from .helpers import *\n" + function(body), "helpers": HELPERS}
        reworded = {name: text.replace("WORD", "other words") for name, text in files.items()}
        return key_of(**files) != key_of(**reworded)

    return when_reworded


@pytest.mark.parametrize(
    "body",
    [
        'raise ValueError(f"WORD {x}" + HINT)',
        "raise ValueError(words(x))",
        "raise failure(x)",
        "raise OddError(x)",
        'assert x, "WORD"',
        'print("WORD", x, HINT, file=sys.stderr)',
        'print(f"{words(x)} WORD")',
        'print(words("a WORD"))',
        'warnings.warn("WORD")',
        'logger.info("WORD %s", x)',
        'problems.error("WORD", words(x), fix="WORD")',
        'for each in tqdm(x, desc="WORD"): pass',
        'text = f"WORD {x}"\ntext += "WORD"\nraise ValueError(text)',
        "text = words(x)\nprint(text)",
        'lines = ["WORD"]\nlines.append("WORD")\nprint(", ".join(lines))',
        'warnings = []\nwarnings.append("WORD")\nwarnings += words(x)\nreturn x, warnings',
        'return Heads(x, warnings=["WORD"])',
        "if reason := flaw(x):\n    raise ValueError(reason)",
        "if x and not flaw(x):\n    return 1",
    ],
)
def test_rewording_a_message_keeps_the_key(changes, body):
    assert not changes(body)


@pytest.mark.parametrize(
    "body",
    [
        'return "a photo of a WORD."',
        "return HINT",
        "return words(x)",
        'text = "a WORD"\nprint(text)\nreturn encode(text)',
        'text = "a WORD"\nlonger = f"{text}."\nreturn longer',
        "text = words(x)\nprint(text)\nreturn words(x)",
        "print(train(x))",
        "loss = train(x)\nprint(loss)",
        'print(text := "WORD")\nreturn text',
        'print("WORD", file=x)',
        'x.append("WORD")',
        'rows = x.rows\nrows.append("WORD")',
        'global kept\nkept = "WORD"',
        'if flaw(x) == "bad":\n    return 1',
        'raise Finished("WORD")',
        'for each in tqdm(["WORD"]): pass',
        'return x.log("WORD")',
    ],
)
def test_text_that_can_reach_a_result_is_in_the_key(changes, body):
    assert changes(body)


def test_a_log_line_may_come_and_go_but_a_check_may_not(key_of):
    plain = key_of(main=function("return x"))
    assert key_of(main=function('print(f"{len(x)} rows")\nreturn x')) == plain
    assert key_of(main=function("if x: raise ValueError()\nreturn x")) != plain


def test_whether_there_is_a_message_is_in_the_key(key_of):
    main = "from .helpers import flaw\n" + function("if flaw(x):\n    return 1")
    edits = [("x > 9", "x > 8"), ('else ""', 'else "bad"'), ("", "")]
    assert len({key_of(main=main, helpers=HELPERS.replace(*edit)) for edit in edits}) == 3


@pytest.mark.parametrize(
    "main",
    [
        "from .other import used\n" + function("return used()"),
        "from . import other\n" + function("return other.used()"),
        "from ..package.other import used as f\n" + function("return f()"),
        "from .between import used\n" + function("return used()"),
        "import other\n" + function("return other.used()"),
        function("from .other import used\nreturn used()"),
        function("from . import other\nreturn other"),
        function('return import_module("other")'),
    ],
)
def test_no_way_of_importing_hides_a_module(key_of, main):
    other = "LIMIT = 1\ndef used():\n    return LIMIT\n"
    keys = {
        key_of(main=main, between="from .other import used", other=text)
        for text in (other, other.replace("1", "2"), other + "torch.set_default_dtype(x)")
    }
    assert len(keys) == 3


def test_only_what_can_run_is_in_the_key(key_of):
    main = "from .other import used\n" + function("return used()")
    other = "def used(): return TABLE\ndef keep(f): TABLE.append(f)\n"
    plain = key_of(main=main, other=other)
    assert key_of(main=main, other=other + "def unused(): ...") == plain
    assert key_of(main=main, other=other + "@keep\ndef stored(): ...") != plain


KEYS = """
import json
from frozencal.config.locations import STAGES
from frozencal.plan.code_keys import code_key, remembering_code
from frozencal.plan.upgrade import cnn_code
with remembering_code(STAGES.parents[1] / "memory.json"):
    keys = {file.stem: code_key(file) for file in STAGES.glob("*.py")}
    print(json.dumps(keys | {"cnn_state": cnn_code()}))
"""
COSTLY = {"download_dataset", "store_weights", "train_cnn", "cnn_state", "train_miniature"}


@pytest.fixture(scope="module")
def changed_by(tmp_path_factory):
    """The rules whose keys change when a statement is added to a function of this package."""
    folder = tmp_path_factory.mktemp("code")
    shutil.copytree(PACKAGE, folder / PACKAGE.name)

    def keys():
        environment = os.environ | {"PYTHONPATH": str(folder)}
        return json.loads(subprocess.check_output([sys.executable, "-c", KEYS], env=environment))

    before = keys()

    def edit(module):
        file = folder / PACKAGE.name / module
        text = file.read_text()
        file.write_text(text.replace("\n    return ", "\n    edited()\n    return "))
        after = keys()
        file.write_text(text)
        return {rule for rule in before if before[rule] != after[rule]}

    return edit


@pytest.mark.parametrize(
    ("module", "changed", "kept"),
    [
        ("data/own/label_tables.py", {"build_manifest"}, COSTLY | {"extract_features"}),
        ("storage/arrays.py", {"extract_features", "probe_cell"}, COSTLY),
        ("storage/files.py", {"extract_features", "probe_cell"}, COSTLY),
        ("data/catalogue/download.py", set(), COSTLY),
        ("backbones/cifar_networks.py", {"cnn_state", "extract_features"}, {"probe_cell"}),
        ("calibrators/scaling.py", {"score_study"}, COSTLY | {"probe_cell"}),
        ("metrics/built_in.py", {"score_study"}, COSTLY | {"probe_cell"}),
    ],
)
def test_an_edit_to_this_package_changes_the_keys_that_it_should(changed_by, module, changed, kept):
    found = changed_by(module)
    assert changed <= found
    assert not kept & found


def test_the_condition_of_a_list_of_texts_is_part_of_the_key(keys):
    text = LOSSES.replace(
        "    return logits.rival + 3",
        '    rare = [f"class {c}" for c in logits.labels if c < 5]\n    return 0 if rare else 1',
    )
    assert keys(text)["third"] != keys(text.replace("c < 5", "c < 6"))["third"]
