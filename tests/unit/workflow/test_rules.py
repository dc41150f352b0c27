"""What a rule shows is what its stage gets."""

import re
from importlib import import_module

import pytest

from frozencal.config.checks import topics_of_rules
from frozencal.config.loading import overlay, preset
from frozencal.workflow.jobs import Stage, field_names, log_of, stage_class, stage_rules
from frozencal.workflow.warm_server import imports_of
from tests.workflow.harness import ROOT, Project

SOURCE = "\n".join(file.read_text() for file in (ROOT / "rules").glob("*.smk"))
RULES = dict(re.findall(r"^rule (\w+):\n((?:    .*\n)+)", SOURCE, re.M))


def shown_inputs(rule):
    """By field: the fixed path that the rule gives, or "" if it asks the plan."""
    block = re.search(r"    input:\n((?:        .*\n)+)", RULES[rule])
    given = dict(re.findall(r"(\w+)=(.*),\n", block[1] if block else ""))
    who = ""
    if "{name}" in stage_class(rule).writes:
        assert given.pop("plan") == f'latest_plan(of="{rule}")'
        given.pop("finished", None)
        who = f', of="{rule}"'
    return {f: "" if text == f'planned("{f}"{who})' else text for f, text in given.items()}


@pytest.mark.parametrize("rule", stage_rules())
def test_a_rule_shows_its_stages_files_and_nothing_else(rule):
    assert f'"{stage_class(rule).writes}"' in RULES[rule]
    assert f'"{log_of(rule)}"' in RULES[rule]
    assert shown_inputs(rule).keys() <= field_names(stage_class(rule))
    assert "params:" not in RULES[rule]


def test_every_stage_has_a_rule_in_the_file_of_its_topic():
    for topic in set(topics_of_rules().values()):
        module = import_module(f"frozencal.workflow.{topic}")
        defined = [each for each in vars(module).values() if isinstance(each, type)]
        stages = {s for s in defined if issubclass(s, Stage) and s.__module__ == module.__name__}
        rules = [rule for rule in stage_rules() if topics_of_rules()[rule] == topic]
        assert {each for each in stages if hasattr(each, "writes")} == set(map(stage_class, rules))


@pytest.mark.parametrize("name", ["config", "calshift_paper", "probing_paper", "siglip"])
def test_a_rule_shows_every_input_of_its_jobs(tmp_path, name):
    config = overlay(preset(name), {"archive_logits": True})
    jobs = Project(tmp_path, config).plan().jobs
    shown = {rule: shown_inputs(rule) for rule in stage_rules()}
    for job in jobs:
        named = {
            path
            for field, fixed in shown[job.rule].items()
            for path in ([fixed[1:-1].format(name=job.name)] if fixed else job.inputs_in(field))
        }
        assert named == set(job.inputs), job.rule
    assert all(job.stage for job in {job.rule: job for job in jobs}.values())


def test_the_warm_server_finds_the_imports_of_a_stage_and_of_its_bases():
    found = set(imports_of(stage_class("write_report")))
    assert {"frozencal.report.page", "frozencal.report.contents"} <= found
    assert "frozencal.report.figures" not in found
