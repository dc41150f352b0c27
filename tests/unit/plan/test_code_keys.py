import itertools

import pytest

from frozencal.methods.declarations import declared_in
from frozencal.plan.code_keys import method_key

LOSSES = '''
SCALE = 2

@objective
def first(logits):
    """Says what it does."""
    return SCALE * logits.cross_entropy

@objective
def second(logits):
    return first(logits) + 1

@frozencal.objective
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
        ("SCALE = 2", "SCALE = 3", {"first", "second", "third"}),
    ],
)
def test_an_edit_changes_the_keys_of_the_objectives_that_it_can_affect(keys, old, new, changed):
    before, after = keys(LOSSES), keys(LOSSES.replace(old, new))
    assert {name for name in before if before[name] != after[name]} == changed
