"""Random edits to source code. As a script, it edits the copy of the package that is on its path.

It then prints each built-in objective's key and losses, at first and after each edit that matters.
"""

import ast
import json
import multiprocessing
import random
import sys
from pathlib import Path

import torch

EDITS = 10  # that change a loss
OPERATORS = [ast.Add, ast.Sub, ast.Mult, ast.Div]


def editable(tree):
    def is_number(node):
        return isinstance(node, ast.Constant) and type(node.value) in (int, float)

    return [
        node
        for node in ast.walk(tree)
        if is_number(node) or (isinstance(node, ast.BinOp) and type(node.op) in OPERATORS)
    ]


def edited(text, place, draws):
    """The text with another value or operator at one of its editable places."""
    tree = ast.parse(text)
    node = editable(tree)[place]
    if isinstance(node, ast.Constant):
        node.value += draws.randint(1, 3)
    else:
        node.op = draws.choice([each for each in OPERATORS if each is not type(node.op)])()
    return ast.unparse(tree)


def losses_of(objective):
    """As text, which also compares NaNs. An edit that breaks the code gives None."""
    values = torch.randn(12, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    params = dict.fromkeys(objective.parameters, 1.5)
    try:
        return repr(objective.mean_loss(values, torch.arange(12) % 4, params, {}).item())
    except ValueError:
        return None


def keys_and_losses(folder):
    from frozencal.probing.objectives import OBJECTIVES
    from frozencal.registry import built_in
    from frozencal.workflow.code_keys import method_key, remembering_code

    with remembering_code(folder / "memory.json"):
        declared = built_in("objective").items()
        return {name: [method_key(each), losses_of(OBJECTIVES[name])] for name, each in declared}


def main(folder, *modules):
    def in_a_new_process():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(keys_and_losses, [Path(folder)])

    def matters(after):
        return any(loss not in (found[0][name][1], None) for name, (_, loss) in after.items())

    draws, found = random.Random(0), [in_a_new_process()]
    for file in [Path(folder, "frozencal", module) for module in modules] * 40:
        text = file.read_text()
        file.write_text(edited(text, draws.randrange(len(editable(ast.parse(text)))), draws))
        found += filter(matters, [in_a_new_process()])
        file.write_text(text)
        if len(found) > EDITS:
            break
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
