"""Prompt steps on the best device at hand, against transformers' own modules."""

import pytest
import torch

from frozencal.devices import pick_device
from tests.devices.networks import PROMPT_PARAMS, Prompts


@pytest.fixture(scope="module")
def prompts():
    # Fused attention has no second derivative, which the Fisher term needs.
    return Prompts(4, pick_device("auto"), attn_implementation="eager")


@pytest.mark.parametrize("method", PROMPT_PARAMS)
def test_the_loss_and_its_gradient_are_the_librarys_whole_or_in_chunks(prompts, method):
    whole, chunked = prompts.trainer(method), prompts.trainer(method, memory_mb=8)
    assert len(whole.encoder.chunks) == 1 < len(chunked.encoder.chunks)

    def loss_and_gradient(logits_of):
        context = prompts.context.clone().requires_grad_()
        loss = whole.loss.terms(logits_of(context), prompts.labels, context, step=0)["loss"]
        return loss.detach(), torch.autograd.grad(loss, context)[0]

    expected = loss_and_gradient(prompts.usual_logits)
    for encoder in (whole.encoder, chunked.encoder):
        found = loss_and_gradient(
            lambda context, encoder=encoder: prompts.images @ encoder(context).T
        )
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours - theirs).abs().max() < 1e-3 * theirs.abs().max()


def test_training_twice_gives_the_same_bits(prompts):
    def trained():
        trainer = prompts.trainer("calshift")
        for _ in range(2):
            trainer.step(prompts.images, prompts.labels, rate=1e-6)
        return trainer.context

    first = trained()
    assert not torch.equal(first, prompts.context)
    assert torch.equal(first, trained())
