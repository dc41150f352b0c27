"""Prompt steps on SigLIP's published text tower, with our kernels and with PyTorch's defaults."""

import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from torch.nn import functional

from frozencal.backbones.weights import read_weights
from frozencal.devices import pick_device
from frozencal.prompting import text_tower as padded
from frozencal.prompting.coop import ContextTrainer
from frozencal.prompting.prompts import (
    PromptEncoder,
    context_prompts,
    initial_context,
    load_text_tower,
)
from tests.benchmarks.prompting import CONTEXT, MEMORY_MB, RATE, spaced_names
from tests.benchmarks.timing import interleaved, print_table, run
from tests.unit.backbones.tiny import store_weights
from tests.unit.prompting.plain import loss_of

MODEL, CLASSES, BATCH = "google/siglip-base-patch16-224", 10, 32


def step_of(tower, method):
    context = initial_context(tower, None, CONTEXT, None, seed=1)
    loss = loss_of(method, {"lambda1": 0.4, "lambda2": 0.4})
    prompts = context_prompts(tower, spaced_names(CLASSES), context, "end")
    trainer = ContextTrainer(PromptEncoder(tower, prompts, MEMORY_MB, loss.order), loss, context)
    images = functional.normalize(torch.randn(BATCH, 768)).to(context)
    labels = torch.randint(CLASSES, (BATCH,), device=context.device)
    return partial(trainer.step, images, labels, RATE)


def main(quick: bool = False) -> None:
    if quick:
        print("\nSigLIP is an 800 MB download, so --quick leaves it out.")
        return
    device, rows = pick_device("auto"), []
    with tempfile.TemporaryDirectory() as folder:
        store_weights({"library": "transformers", "model": MODEL}, Path(folder, "weights"))
        tower = load_text_tower(read_weights(Path(folder, "weights")), device)
        for method in ("coop", "calshift"):
            step = step_of(tower, method)
            plain_step = mock.patch.object(padded, "TextKernels", nullcontext)(step)
            ours, plain = interleaved({"ours": step, "plain": plain_step}).values()
            rows.append([method, f"{ours:.2f} s", f"{plain:.2f} s", f"{plain / ours:.2f}x"])
    title = f"A step on SigLIP-B/16 with {CLASSES} classes ({device.type})"
    print_table(title, ["Method", "Ours", "PyTorch's default kernels", "Gain"], rows)


if __name__ == "__main__":
    run(main)
