"""Findings, their sentences, and the files that held warnings as text."""

import ast
import json
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import frozencal
from frozencal.data.source import Problems
from frozencal.files import unseal
from frozencal.findings import Finding, FindingWarning, pack_findings, unpack_findings, warn
from frozencal.probing.selection import read_selection
from frozencal.sentences import CAUTIONS, WARNINGS, detail, headline, sentence


@pytest.fixture(scope="module")
def made():
    """Every `Finding("code", ...)` in the source."""
    return [
        node
        for file in Path(frozencal.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Finding"
        if isinstance(node.args[0], ast.Constant)
    ]


def test_every_code_has_one_sentence_and_every_sentence_is_used(made):
    assert sorted({call.args[0].value for call in made}) == sorted([*WARNINGS, *CAUTIONS])


def test_every_template_is_given_its_fields(made):
    for call in made:
        code, given = call.args[0].value, {keyword.arg for keyword in call.keywords}
        for template in CAUTIONS.get(code) or [WARNINGS[code]]:
            if isinstance(template, str) and None not in given:  # None stands for **fields
                needed = {name for _, name, _, _ in string.Formatter().parse(template) if name}
                assert needed <= given, code


def test_a_stored_finding_equals_the_original():
    finding = Finding("any", count=np.int64(3), share=np.float32(0.1), names=("a", "b"), code=1.0)
    (stored,) = unpack_findings(json.loads(json.dumps(pack_findings([finding]))))
    assert {stored} == {finding}
    assert stored != finding.with_fields(names=["a"])


def test_cases_are_gathered_and_a_users_braces_stay_text():
    problems = Problems("pets")
    for name in ["{0}", "b", "c", "d", "e", "f"]:
        problems.warn(Finding("spellings_merged", column="{label}"), name)
    assert [sentence(each) for each in problems.warnings] == [
        "Spellings taken as one {label} (6): {0}; b; c; d; and 2 more."
    ]


def test_a_finding_names_the_methods_that_it_concerns():
    finding = Finding("temperature_at_lower_bound", bound=0.001, methods=["Ridge", "LDA", "V1"])
    assert sentence(finding).startswith("Ridge and 2 more: The temperature stopped at its lower")


def test_a_caution_has_a_headline_and_a_detail():
    caution = Finding("rare_classes", tone="unsure", balanced_accuracy=0.5)
    assert headline(caution) == "Rare classes fare worse."
    assert detail(caution) == "With every class counted equally, accuracy is 50.0%."


def test_a_python_warning_is_the_sentence_and_keeps_the_finding():
    with pytest.warns(FindingWarning, match=r"^No run is left to score\.$") as caught:
        warn(Finding("no_runs"))
    assert (caught[0].message.finding.code, caught[0].filename) == ("no_runs", __file__)


def test_jobs_that_read_encode_train_or_score_do_not_import_the_sentences():
    stages = ["build_manifest", "extract_features", "probe_cell", "prompt_cell", "score_study"]
    imports = (
        "from frozencal.workflow.jobs import stage_class\n"
        "from frozencal.workflow.warm_server import imports_of\n"
        f"[__import__(module) for rule in {stages} for module in imports_of(stage_class(rule))]\n"
    )
    check = "import sys; assert 'frozencal.sentences' not in sys.modules"
    subprocess.run([sys.executable, "-c", imports + check], check=True)


def test_a_warning_of_format_1_keeps_its_text(tmp_path):
    old = {"kind": "selection", "format_version": 1, "choices": [], "sweep": []}
    (tmp_path / "old").write_text(json.dumps(old | {"warnings": ["As {it} was: said."]}))
    assert list(map(sentence, read_selection(tmp_path / "old").warnings)) == ["As {it} was: said."]


@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        *((kind, lambda said: {"warnings": said}) for kind in ["features", "heads", "results"]),
        ("experiment", lambda said: {"datasets": {"pets": {"warnings": said, "classes": 2}}}),
        ("finalist", lambda said: {"finalist": {"study_warnings": said, "model_warnings": said}}),
        ("finalist", lambda _: {"finalist": None}),
        ("predictions", lambda said: {"warnings": said, "blocks": []}),
    ],
)
def test_each_kind_of_file_of_format_1_gets_findings(kind, holding):
    old = json.dumps({"kind": kind, "format_version": 1, **holding(["Said."])})
    assert unseal("old", kind, old) == holding([{"code": "text", "fields": {"text": "Said."}}])
