"""The runs that a report must get right. Each is simulated once."""

from dataclasses import replace

import pytest

from frozencal.analysis.studies import BackboneCost, DatasetFacts, NotRun
from frozencal.findings import as_finding
from frozencal.model.rules import Policy
from tests.unit.report.runs import (
    ANALYSIS,
    AWKWARD,
    HarderTest,
    HardSketches,
    Listings,
    domains_of,
    given,
    probes,
    prompts,
    publish,
)

STRICT = Policy(target_error=0.1)
LONG_NAMES = [f"Black-throated Blue Warbler (Setophaga caerulescens), {n}" for n in range(200)]


@pytest.fixture(scope="session")
def one(tmp_path_factory):
    """One dataset that meets its target, with markup in every piece of a user's text."""
    folder = tmp_path_factory.mktemp("one")
    study = probes(folder, AWKWARD, classes=[AWKWARD, "007", "NA"], methods=["ce", AWKWARD])
    facts = DatasetFacts(
        title="",
        checksum="c0ffee",
        sizes={"test": 300},
        classes=3,
        made_splits=["val"],
        warnings=[as_finding(f"Copies of {AWKWARD} are in train and test.")],
        complete=True,
    )
    note = "</p><script>alert(1)</script>"
    return publish(folder, [study], name=AWKWARD, note=note, datasets={AWKWARD: facts})


@pytest.fixture(scope="session")
def missed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("missed")
    return publish(folder, [probes(folder, simulation=HarderTest, policy=STRICT)])


@pytest.fixture(scope="session")
def shifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shifted")
    return publish(folder, [probes(folder, shifted=["blur-1", "noise-4"], policy=STRICT, rows=600)])


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    """Two backbones, a calibrator too large to compete, and a domain that misses the target."""
    folder = tmp_path_factory.mktemp("domains")
    shared = {
        "methods": ["ce"],
        "rows": 900,
        "simulation": HardSketches,
        "domains": domains_of(900),
        "policy": Policy(target_error=0.15),
        "analysis": replace(ANALYSIS, calibrators=["ts", "dirichlet"]),
        "classes": list("abcdefghij"),
    }
    studies = [probes(folder, "pacs", backbone, **shared) for backbone in ("small", "large")]
    costs = {
        "small": BackboneCost(megabytes=47, seconds_an_image=0.0123, measured_on="cpu"),
        "large": BackboneCost(megabytes=1200),
    }
    return publish(folder, studies, backbone_costs=costs)


@pytest.fixture(scope="session")
def caught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caught")
    policy = Policy(target_error=0.2, catch={"dog": 0.95})
    return publish(folder, [probes(folder, methods=["ce"], policy=policy)])


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    sites = {f"case{index}": "ab"[index % 2] for index in range(150)}
    policy = Policy(target_error=0.2, answer_for="group")
    study = probes(folder, methods=["ce"], simulation=Listings, policy=policy, domains=sites)
    return publish(folder, [study])


@pytest.fixture(scope="session")
def own_predictions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_predictions")
    return publish(folder, [given(folder)])


@pytest.fixture(scope="session")
def five(tmp_path_factory):
    """Five models: one misses its target, one always abstains, and one is a miniature prompt."""
    folder = tmp_path_factory.mktemp("five")
    plain = {"policy": STRICT, "methods": ["ce"]}
    studies = [
        probes(folder, "pets", **plain),
        probes(folder, "flowers", **plain),
        probes(folder, "lesions", simulation=HarderTest, **plain),
        probes(folder, "beetles", rows=15, **plain),
        prompts(folder, "few_shot", "digits", policy=STRICT),
    ]
    return publish(folder, studies)


@pytest.fixture(scope="session")
def many_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many_classes")
    study = probes(folder, classes=LONG_NAMES, methods=["v1"], seeds=[1], rows=600)
    return publish(folder, [study])


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    study = probes(folder, "stl10", "clip_b16", methods=["ce", "bcalerr", "v1"])
    where = {"track": "probing", "dataset": "cifar10", "backbone": "clip_b16", "protocol": ""}
    missing = NotRun(id="cifar10/clip_b16", reason="its host is gone", **where)
    return publish(folder, [study], paper=["probing"], not_run=[missing])
