import ast
import itertools
import json
import os
import random
import shutil
import subprocess
import sys

import pytest

from frozencal.probing.objectives import OBJECTIVES, load_objective
from frozencal.registry import BUILT_IN, PACKAGE, built_in, declared_in
from frozencal.workflow import code_keys
from frozencal.workflow.code_keys import method_key, part_key, reach
from frozencal.workflow.jobs import stage_class, stage_rules
from tests.unit.workflow import edits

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


def names_reached(file, names, without=()):
    found = reach(file, names, without, BUILT_IN).values()
    return {name for statements in found for each in statements for name in each.defines}


@pytest.mark.parametrize(
    ("call", "reached"),
    [
        ("logits", set()),
        ("focal(logits)", {"focal"}),
        ('OBJECTIVES["v1"](logits)', {"v1"}),
        ('load_objective("v2")(logits)', set(built_in("objective"))),
        ("OBJECTIVES[name](logits)", set(built_in("objective"))),
    ],
)
def test_a_method_reaches_the_built_in_ones_that_it_can_run(tmp_path, call, reached):
    file = tmp_path / "mine.py"
    file.write_text(
        "from frozencal import objective\n"
        "from frozencal.probing.objectives import focal\n"
        "from frozencal.probing.objectives import OBJECTIVES, load_objective\n"
        f"@objective\ndef mine(logits): return {call}"
    )
    names = names_reached(file, ["mine"])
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
        return part_key(str(folder / "main.py"))

    return of


def function(body):
    return "def run(x):\n" + "".join(f"    {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('def run(): raise ValueError("a")', 'def run(): raise ValueError("b")'),
        ('def run(): print("a")', 'def run(): print("b")'),
        ("A = 1\nB = A\nA = 2", "A = 1\nA = 2\nB = A"),
        ("from math import sin as f\nA = f", "from math import cos as f\nA = f"),
        ("A = {**B}", "A = {None: B}"),
        ("A = 0", "A = False"),
    ],
)
def test_all_but_comments_and_docstrings_counts(key_of, before, after):
    assert key_of(main=before) != key_of(main=after)


def test_it_counts_which_module_holds_what(key_of):
    main = "from . import a, b\n" + function("return a.SIZE - b.SIZE")
    one, two = "SIZE = 1", "SIZE = 2"
    assert key_of(main=main, a=one, b=two) != key_of(main=main, a=two, b=one)


STAGES_AND_PLANNER = """
class Fit:
    options: "Options"
    def run(self):
        from .fitting import work
        return work()

class Score:
    def run(self):
        from .scoring import work
        return work()

class Options: ...
def plan(): return Fit(), Score()
"""


def test_a_class_reaches_neither_its_neighbours_nor_their_imports(tmp_path):
    (tmp_path / "topic.py").write_text(STAGES_AND_PLANNER)
    for name in ("fitting", "scoring"):
        (tmp_path / f"{name}.py").write_text(f"def work(): return {name}\n{name} = 1")
    found = names_reached(tmp_path / "topic.py", ["Fit"])
    assert found == {"Fit", "Options", "work", "fitting"}


def test_a_name_can_be_left_out():
    file = PACKAGE / "probing/objectives.py"
    assert {"gate", "STEEPNESS", "CENTRE"} <= names_reached(file, ["v3"])
    found = names_reached(file, ["v3"], ["probing/objectives.py:gate", "probing/objectives.py:v"])
    assert found & {"gate", "STEEPNESS", "CENTRE"} == {"CENTRE"}


def test_every_exclusion_names_something():
    left_out = [stage_class(rule).code_left_out for rule in stage_rules()]
    for each in itertools.chain(code_keys._GUARDS, *left_out):
        path, _, name = each.partition(":")
        assert part_key(path, name) if name else (PACKAGE / path).exists()


def test_a_part_that_does_not_exist_has_no_key():
    with pytest.raises(LookupError, match="v9"):
        part_key("probing/objectives.py", "v9")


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
        "from .other import *\n" + function("return used()"),
        "from .other import used\n" + function("return globals()[x]()"),
        "from package.other import used\n" + function("return used()"),
        "try:\n    from .other import used\nfinally:\n    pass\n" + function("return used()"),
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
import gc, json, os
gc.disable()  # this and the exit without teardown only save time
from frozencal.config.checks import SCRIPTS
from frozencal.workflow.code_keys import remembering_code
from frozencal.workflow.features import cnn_code
from frozencal.workflow.jobs import code_key, stage_rules
with remembering_code(SCRIPTS / "memory.json"):
    keys = {rule: code_key(rule) for rule in stage_rules()}
    print(json.dumps(keys | {"cnn_state": cnn_code()}), flush=True)
os._exit(0)
"""
COSTLY = {"download_dataset", "store_weights", "train_cnn", "cnn_state", "train_miniature"}


@pytest.fixture(scope="module")
def changed_by(tmp_path_factory):
    """The rules whose keys change when a statement is added to a function of this package."""
    root, folder = PACKAGE.parents[1], tmp_path_factory.mktemp("code") / "scripts"
    shutil.copy(root / "Snakefile", folder.parent)
    shutil.copytree(root / "rules", folder.parent / "rules")
    shutil.copytree(PACKAGE, folder / PACKAGE.name)

    def keys():
        environment = os.environ | {"PYTHONPATH": str(folder)}
        return json.loads(subprocess.check_output([sys.executable, "-c", KEYS], env=environment))

    before = keys()

    def edit(place):
        module, _, function = place.partition(":")
        file = folder / PACKAGE.name / module
        text = file.read_text()
        start, count = (text.index(f"def {function}("), 1) if function else (0, -1)
        new = text[:start] + text[start:].replace("\n    return ", "\n    pass\n    return ", count)
        file.write_text(new if file.suffix == ".py" else text + "edited")
        after = keys()
        file.write_text(text)
        return {rule for rule in before if before[rule] != after[rule]}

    return edit


@pytest.mark.parametrize(
    ("module", "changed", "kept"),
    [
        ("data/label_tables.py", {"build_manifest"}, COSTLY | {"extract_features"}),
        ("arrays.py", {"extract_features", "probe_cell"}, COSTLY),
        ("files.py", {"extract_features", "probe_cell"}, COSTLY),
        ("data/catalogue/download.py", set(), COSTLY),
        ("backbones/from_cifar.py", {"cnn_state", "extract_features"}, {"probe_cell"}),
        ("calibrators.py", {"score_study"}, COSTLY | {"probe_cell"}),
        ("metrics.py:auroc", {"score_study"}, COSTLY | {"probe_cell"}),
        ("workflow/experiment.py", set(), COSTLY | {"extract_features", "probe_cell"}),
        ("workflow/probing.py", set(), COSTLY | {"probe_cell"}),  # its planning alone
        ("devices.py", {"probe_cell"}, {"cnn_state", "download_dataset"}),
        ("report/assets/report.css", {"write_report"}, COSTLY | {"probe_cell", "score_study"}),
    ],
)
def test_an_edit_to_this_package_changes_the_keys_that_it_should(changed_by, module, changed, kept):
    found = changed_by(module)
    assert changed <= found
    assert not kept & found


PLUGIN = {
    "mine.py": """
import frozencal
import beside
from tools.weights import weight

TABLE = {"scale": 2}
TABLE["shift"] = 3
STEPS = []
unused = STEPS.append(lambda x: x * 5)

class SquaredError:
    power = 2
    def __call__(self, logits):
        return (1 - logits.true_class) ** self.power

class FoundError(Exception):
    def __init__(self, value):
        self.value = value + 1

def search():
    raise FoundError(7 * 2)

def step(function):
    STEPS.append(function)

@step
def halve(x):
    return x / 2

def warnings():
    return 4

def by_name():
    return 6

@frozencal.objective
def squared(logits):
    return SquaredError()(logits) * TABLE["scale"] + TABLE["shift"]

@frozencal.objective
def raised(logits):
    try:
        search()
    except FoundError as found:
        return logits.cross_entropy * found.value + warnings()

@frozencal.objective
def imported(logits):
    from late import offset
    return logits.cross_entropy * beside.factor() + offset() * weight()

@frozencal.objective
def stored(logits):
    return sum(each(logits.cross_entropy) for each in STEPS)

@frozencal.objective
def looked_up(logits):
    from frozencal.probing.objectives import OBJECTIVES
    return OBJECTIVES["squared"](logits) + 1

@frozencal.objective
def computed(logits):
    return logits.cross_entropy * globals()["by_" + "name"]()
""",
    "beside.py": "BASE = 3\ndef factor(): return BASE + 2",
    "late.py": "def offset(): return 8",
    "tools/weights.py": "from tools.units import UNIT\ndef weight(): return UNIT * 3",
    "tools/units.py": "UNIT = 2",
}


def changed_results(before, after):
    """The methods whose result an edit changed. Each must have a new key."""
    changed = {name for name, (_, result) in after.items() if result not in (before[name][1], None)}
    assert {name for name in changed if after[name][0] == before[name][0]} == set()
    return changed


def test_every_edit_that_changes_a_plugins_result_changes_its_key(tmp_path, monkeypatch):
    monkeypatch.setattr(OBJECTIVES, "_entries", dict(OBJECTIVES))
    numbers, draws = itertools.count(), random.Random(0)

    def keys_and_losses(files):
        folder = tmp_path / str(next(numbers))
        (folder / "tools").mkdir(parents=True)
        for name, text in files.items():
            (folder / name).write_text(text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            found = {
                each.name: (method_key(each), edits.losses_of(load_objective(each.name, each.file)))
                for each in declared_in(folder / "mine.py")
            }
        for module in ("beside", "late", "tools", "tools.weights", "tools.units"):
            del sys.modules[module]
        return found

    before = keys_and_losses(PLUGIN)
    assert keys_and_losses(PLUGIN) == before
    for name, text in PLUGIN.items():
        for place, node in enumerate(edits.editable(ast.parse(text))):
            after = keys_and_losses(PLUGIN | {name: edits.edited(text, place, draws)})
            assert changed_results(before, after) or "by_" in ast.unparse(node)


def test_every_edit_that_changes_a_built_in_methods_result_changes_its_key(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name)
    modules = ["probing/objectives.py", "probing/logits.py"]
    printed = subprocess.check_output(
        [sys.executable, "-B", edits.__file__, tmp_path, *modules],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    before, *edited = json.loads(printed)
    assert sum(bool(changed_results(before, after)) for after in edited) == edits.EDITS


def test_a_public_name_reaches_its_definition(tmp_path):
    (tmp_path / "mine.py").write_text("import frozencal\ndef run(): return frozencal.Affine")
    found = names_reached(tmp_path / "mine.py", ["run"])
    assert "Affine" in found
    assert "FewShotTask" not in found
