import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import open_clip
import pytest
import torch
from torch.nn import functional

import frozencal
from frozencal.config.loading import defaults
from frozencal.config.schema import Prompting
from frozencal.errors import InputError
from frozencal.features import Examples, write_features
from frozencal.findings import as_finding
from frozencal.heads import Run, read_heads
from frozencal.probing import objectives
from frozencal.probing.objectives import Objective
from frozencal.prompting import coop
from frozencal.prompting import coop as losses
from frozencal.prompting.causal_tower import CausalTower
from frozencal.prompting.coop import ContextTrainer
from frozencal.prompting.methods import PromptRecipe
from frozencal.prompting.prompts import PromptEncoder, context_prompts, initial_context
from frozencal.workflow.worker import run_stage
from tests.unit.prompting.plain import PlainPrompts, loss_of, tower_in

NAMES = ["cat", "great white shark", "pickup truck", "owl", "annual crop land"]
RECIPE = {
    "context_length": 4, "context_words": None, "class_specific": False, "name_position": "end",
    "loss": "cross_entropy", "epochs": 4, "batch_size": 4, "learning_rate": 0.002,
    "detach_weights": False, "cmp_form": "published", "fisher_scale": "mean",
}  # fmt: skip
LABELS = np.arange(10) % 5
VIEWS = np.random.default_rng(0).normal(size=(3, 10, 12)).astype(np.float32)


@pytest.fixture
def cell(tiny, tmp_path):
    def run(
        method="coop", params=None, *, names=NAMES, labels=LABELS, views=VIEWS, job=(), **recipe
    ):
        rows = np.arange(len(labels))
        classes = [f"n{index}" for index in range(len(names))]
        examples = Examples([str(row) for row in rows], labels, rows, rows, classes)
        with_middle = np.concatenate([views, views], axis=2)
        write_features(
            tmp_path / "train", with_middle, 12, examples,
            class_names=names, warnings=[as_finding("owl has one image")],
        )  # fmt: skip
        arguments = {
            "train": str(tmp_path / "train"), "weights": str(tiny.path), "device": "cpu",
            "method": method, "params": params or {}, "seed": 1, "shots": 2,
            "recipe": RECIPE | recipe,
        }  # fmt: skip
        run_stage("prompt_cell", str(tmp_path / "heads"), 1, arguments | dict(job))
        return read_heads(tmp_path / "heads")

    return run


def written(*templates):
    return {"shots": 0, "recipe": None, "templates": templates}


def context_of(trained):
    return np.array(trained.heads[0].extras["context"])


def test_zero_shot_gives_clips_logits_and_keeps_classes_of_one_name_apart(cell, tiny):
    names = ["missile", "cat", "missile"]
    trained = cell("zero_shot", names=names, job=written("a {} texture."))
    texts = tiny.model.encode_text(open_clip.tokenize([f"a {n} texture." for n in names]), True)
    images = functional.normalize(torch.from_numpy(VIEWS[0]))
    (head,) = trained.heads
    expected = tiny.model.logit_scale.exp() * images @ texts.T
    np.testing.assert_allclose(head.logits(VIEWS[0]), expected, atol=1e-4)
    assert head.run == Run(method="zero_shot", seed=1, shots=0)
    assert (trained.classes, trained.warnings) == (
        ["n0", "n1", "n2"],
        [as_finding("owl has one image")],
    )


def test_several_templates_average_as_open_clip_does(cell, tiny):
    templates = ["a photo of a {}.", "{} texture.", "art of the {}"]
    (head,) = cell("zero_shot", job=written(*templates)).heads
    expected = open_clip.build_zero_shot_classifier(
        tiny.model, open_clip.tokenize, NAMES, templates
    )
    np.testing.assert_allclose(head.weight, tiny.model.logit_scale.exp() * expected.T, atol=1e-4)


def test_an_optional_head_that_cannot_be_made_is_left_out(cell):
    names, job = ["cat", "dog " * 80], written("{}")
    left_out = cell("zero_shot", names=names, job=job | {"optional": True})
    assert left_out.heads == []
    assert 'class "dog dog' in str(left_out.warnings[-1])
    with pytest.raises(InputError, match='class "dog dog'):
        cell("zero_shot", names=names, job=job)


def test_the_recipes_defaults_are_the_configs():
    configured = Prompting.model_validate(defaults()["prompting"]).model_dump() | {"epochs": 1}
    assert vars(PromptRecipe(epochs=1)).items() <= configured.items()


@pytest.mark.parametrize("class_specific", [False, True])
def test_coop_equals_a_plain_loop_with_torchs_optimiser(cell, tiny, class_specific):
    (head,) = cell(class_specific=class_specific, learning_rate=0.01).heads

    start = initial_context(tiny.tower, 5 if class_specific else None, 4, None, seed=1)
    context, plain = start.clone().requires_grad_(), PlainPrompts(tiny.model, NAMES, 4)
    optimiser = torch.optim.SGD([context], momentum=0.9, weight_decay=5e-4)
    views, labels, random = torch.tensor(VIEWS), torch.tensor(LABELS), np.random.default_rng(1)
    steps = []
    for epoch, rate in enumerate([1e-5, 0.01, 0.005 * (1 + math.sqrt(0.5)), 0.005]):
        optimiser.param_groups[0]["lr"] = rate
        for rows in random.permutation(10)[:8].reshape(2, 4):
            logits = plain.logits(views[epoch % 3, rows], context)
            loss = functional.cross_entropy(logits, labels[rows])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            steps.append(loss.item())
    context = context.detach()
    assert (context - start).abs().max() > 0.01
    np.testing.assert_allclose(head.extras["context"], context, atol=1e-5)
    np.testing.assert_allclose(head.extras["loss"], np.reshape(steps, (4, 2)).mean(1), rtol=1e-4)
    np.testing.assert_allclose(head.logits(VIEWS[0]), plain.logits(views[0], context), atol=1e-3)


def test_calshift_without_penalties_is_coop_exactly(cell):
    plain = context_of(cell())
    assert np.array_equal(context_of(cell("calshift", {"lambda1": 0, "lambda2": 0})), plain)
    for method, params in [("coop_fim", {"lambda1": 0.4}), ("coop_cmp", {"lambda2": 0.4})]:
        assert not np.allclose(context_of(cell(method, params)), plain)
    assert not np.allclose(context_of(cell(loss="symmetric")), plain)


def test_each_loss_term_is_stored_and_logged_by_epoch(cell, capsys):
    terms = cell("calshift", {"lambda1": 0.4, "lambda2": 0.3}, epochs=3).heads[0].extras
    weighted = terms["cross_entropy"] + 0.4 * terms["fisher"] + 0.3 * terms["cmp"]
    np.testing.assert_allclose(weighted, terms["loss"], rtol=1e-5)
    assert (terms["fisher"] > 0).all()
    assert (terms["cmp"] > 0).all()
    last = (f"{name} {terms[name][2]:.5g}" for name in ("loss", "cross_entropy", "fisher", "cmp"))
    assert f"epoch 3: {', '.join(last)}\n" in capsys.readouterr().out


def test_the_fisher_term_lowers_the_exact_trace(cell, tiny):
    def exact_trace(trained):
        context = torch.from_numpy(context_of(trained)).requires_grad_()
        logits = PlainPrompts(tiny.model, NAMES, 4).logits(torch.from_numpy(VIEWS[0]), context)
        return sum(
            log_p.exp() * torch.autograd.grad(log_p, context, retain_graph=True)[0].square().sum()
            for log_p in logits.log_softmax(1).flatten()
        )

    penalised = cell("coop_fim", {"lambda1": 0.4}, epochs=10)
    assert exact_trace(penalised) < 0.8 * exact_trace(cell(epochs=10))


def test_each_term_is_logged_for_each_epoch_and_runs_repeat(cell, capsys, tmp_path):
    def run(seed):
        trained = cell("calshift", {"lambda1": 0.4, "lambda2": 0.2}, job={"seed": seed})
        return trained.heads[0].extras, (tmp_path / "heads").read_bytes()

    terms, stored = run(1)
    expected = terms["cross_entropy"] + 0.4 * terms["fisher"] + 0.2 * terms["cmp"]
    assert expected.shape == (4,)
    np.testing.assert_allclose(terms["loss"], expected, rtol=1e-5)
    assert capsys.readouterr().out.count("fisher") == 4
    assert run(1)[1] == stored
    assert not np.allclose(run(2)[0]["context"], terms["context"])


@pytest.mark.parametrize(
    "name",
    # The probes' fisher is a linear head's closed form; prompts have coop_fim.
    [n for n, value in vars(objectives).items() if isinstance(value, Objective) and n != "fisher"],
)
def test_every_probing_objective_trains_a_prompt(cell, name):
    params = dict.fromkeys(getattr(objectives, name).parameters, 0.5)
    is_coop = np.allclose(context_of(cell(name, params)), context_of(cell()), atol=1e-5)
    assert is_coop == (name == "ce")


def test_a_users_objective_trains_a_prompt(cell, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from frozencal.probing.objectives import objective\n"
        "@objective\n"
        "def scaled(logits, factor):\n"
        "    return factor * logits.cross_entropy\n"
    )
    mine = context_of(cell("scaled", {"factor": 1}, job={"plugin": str(file)}))
    np.testing.assert_allclose(mine, context_of(cell()), atol=1e-5)


def test_one_shot_of_ten_classes_trains_with_batch_32(cell):
    names = open_clip.IMAGENET_CLASSNAMES[:10]
    trained = cell(names=names, labels=np.arange(10), views=VIEWS[:1], batch_size=32, epochs=20)
    by_epoch = trained.heads[0].extras["loss"]
    assert by_epoch[-1] < 0.9 * by_epoch[0]


def test_new_classes_play_no_part_in_training_but_get_a_row(cell):
    options = {"labels": LABELS % 3}
    trained = cell(job={"base_classes": True}, **options)
    weight = np.array(trained.heads[0].weight)
    assert weight.shape == (5, 12)
    renamed = cell(names=[*NAMES[:3], "dog", "tram"], job={"base_classes": True}, **options)
    np.testing.assert_allclose(renamed.heads[0].weight[:3], weight[:3], atol=1e-5)


def test_a_long_name_among_the_new_classes_stops_the_job_before_training(cell, capsys):
    with pytest.raises(InputError, match='class "dog dog'):
        cell(names=[*NAMES[:4], "dog " * 80], labels=LABELS % 3, job={"base_classes": True})
    assert "epoch" not in capsys.readouterr().out


def test_half_precision_input_trains_in_float32(cell):
    (head,) = cell(views=VIEWS.astype(np.float16)).heads
    assert head.extras["context"].dtype == np.float32


@pytest.mark.parametrize("epochs", [2, 6])
def test_divergence_is_a_warning_and_no_head(cell, epochs):
    trained = cell(learning_rate=1e38, epochs=epochs, batch_size=10)
    assert trained.heads == []
    assert "coop with 2 shots and seed 1 has no result" in str(trained.warnings[-1])


@pytest.mark.parametrize("room", [12, 0])
def test_running_out_of_memory_shrinks_the_chunks(cell, monkeypatch, room):
    def run():
        return context_of(cell("calshift", {"lambda1": 0.4, "lambda2": 0.4}, epochs=2))

    expected, encode = run(), CausalTower.encode

    def cramped(tower, tree, context):
        if len(tree.symbols) > room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return encode(tower, tree, context)

    monkeypatch.setattr(CausalTower, "encode", cramped)
    if room:
        np.testing.assert_allclose(run(), expected, atol=1e-3)
    else:
        with pytest.raises(torch.OutOfMemoryError):
            run()


@pytest.mark.parametrize(
    ("method", "params"), [("calshift", {"lambda1": 1, "lambda2": 1}), ("mixup", {"alpha": 1})]
)
def test_a_step_stays_on_its_device_and_reads_nothing_back(tiny, method, params):
    nowhere = torch.device("meta")  # its tensors have no values, so reading one is an error
    tower = tower_in(tiny.path, nowhere)
    context = initial_context(tower, None, 4, None, seed=1)
    encoder = PromptEncoder(tower, context_prompts(tower, NAMES, context, "end"), 100)
    objective = objectives.mixup if method == "mixup" else None
    trainer = ContextTrainer(encoder, loss_of(method, params, objective, loss="symmetric"), context)
    trainer.step(torch.tensor(VIEWS[0]).to(nowhere), torch.tensor(LABELS).to(nowhere), 0.002)
    assert trainer.context.device == nowhere


def test_fishers_signs_reach_mps_before_they_are_freed(monkeypatch):
    copies = []
    monkeypatch.setattr(torch.Tensor, "to", lambda _, *given, **named: copies.append(named))
    logits = SimpleNamespace(shape=(2, 3), device=torch.device("mps"))
    loss_of("coop_fim", {"lambda1": 1})._signs(logits, step=0)
    assert copies == [{"non_blocking": False}]


@pytest.mark.parametrize(("device", "expected"), [("cuda", True), ("cpu", False)])
def test_cuda_differentiates_with_deterministic_kernels(cell, monkeypatch, device, expected):
    switch, terms, seen = coop.repeatable_gradients, losses.PromptLoss.terms, set()

    def watched(*given):
        seen.add(torch.are_deterministic_algorithms_enabled())
        return terms(*given)

    monkeypatch.setattr(coop, "repeatable_gradients", lambda _: switch(torch.device(device)))
    monkeypatch.setattr(losses.PromptLoss, "terms", watched)
    cell(epochs=1)
    assert seen == {expected}
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_cell_imports_nothing_slow(cell, tiny, tmp_path):
    cell()
    script = f"""
import sys
sys.path.insert(0, {str(Path(frozencal.__file__).parents[1])!r})
from frozencal.workflow.worker import run_stage
run_stage("prompt_cell", "again", 1, dict(
    train="train", weights={str(tiny.path)!r}, method="calshift", seed=1, shots=2,
    params=dict(lambda1=1, lambda2=1), recipe={RECIPE!r}))
slow = {{"open_clip", "timm", "torchvision", "transformers", "pandas", "torch._dynamo", "sympy"}}
sys.exit(", ".join(slow & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
