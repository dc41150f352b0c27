"""The rules say the same as the plan."""

import re

import pytest

from frozencal.config.loading import preset
from frozencal.plan.jobs import CACHED_RULES, PUBLISHING_RULES, log_of, output_of
from tests.workflow.harness import ROOT, Project

SOURCE = "\n".join(file.read_text() for file in (ROOT / "rules").glob("*.smk"))
RULES = dict(re.findall(r"^rule (\w+):\n((?:    .*\n)+)", SOURCE, re.M))


@pytest.mark.parametrize("rule", [*CACHED_RULES, *PUBLISHING_RULES])
def test_a_rule_writes_where_the_plan_expects(rule):
    assert f'"{output_of(rule)}"' in RULES[rule]
    assert f'"{log_of(rule)}"' in RULES[rule]


@pytest.mark.parametrize("name", ["config", "probing_paper", "siglip"])
def test_a_cached_rule_names_every_input_and_only_real_arguments(tmp_path, name):
    jobs = {job.rule: job for job in Project(tmp_path, preset(name)).plan().jobs}
    wrong = []
    for rule in CACHED_RULES.keys() & jobs.keys():
        job, stage = jobs[rule], (ROOT / f"scripts/frozencal/stages/{rule}.py").read_text()
        inputs = re.findall(r'planned\("(\w+)"\)', RULES[rule])
        named = {path for argument in inputs for path in job.inputs_in(argument)}
        wrong += [(rule, path) for path in job.inputs if path not in named]
        for argument in [*inputs, *re.findall(r'argument\("(\w+)"\)', RULES[rule])]:
            wrong += [] if re.search(rf"\b{argument}: ", stage) else [(rule, argument)]
    assert not wrong
