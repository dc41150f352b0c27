"""Prompt steps against CoOp as it is usually run, on ViT-B/16 with seeded random weights.

The usual step runs the image tower on the batch without gradients, and all 77 tokens of every class
forward and backward through open_clip's own modules. Names are ImageNet's, evenly spaced.
"""

import math
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import open_clip
import torch
from torch.nn import functional

from frozencal.devices import matmul_rate, pick_device
from frozencal.prompting.coop import ContextTrainer
from frozencal.prompting.prompts import PromptEncoder, context_prompts, initial_context
from frozencal.workflow.worker import peak_megabytes
from tests.benchmarks.timing import against, interleaved, print_table, run
from tests.unit.prompting.plain import PlainPrompts, loss_of, random_clip, tower_in

CONTEXT, SHOTS, EPOCHS, RATE = 16, 16, 200, 0.002
MEMORY_MB = 6000  # lets CalShift hold 1,000 classes in one chunk


def spaced_names(count):
    return open_clip.IMAGENET_CLASSNAMES[:: 1000 // count][:count]


def our_step(tower, method, classes, batch):
    """One training step, and the number of tokens that it computes."""
    context = initial_context(tower, None, CONTEXT, None, seed=1)
    loss = loss_of(method, {"lambda1": 0.4, "lambda2": 0.4})
    prompts = context_prompts(tower, spaced_names(classes), context, "end")
    encoder = PromptEncoder(tower, prompts, MEMORY_MB, loss.order)
    images = functional.normalize(torch.randn(batch, 512)).to(context)
    labels = torch.randint(classes, (batch,), device=context.device)
    step = partial(ContextTrainer(encoder, loss, context).step, images, labels, RATE)
    return step, sum(len(tree.symbols) for tree in encoder.chunks)


def share_of_matmul(tower, method, classes, batch):
    """A row for the table. Only the linear layers count as work."""
    step, tokens = our_step(tower, method, classes, batch)
    # The last block computes its keys and values for all tokens, and the rest for the end tokens.
    squares = 12 * tokens * (tower.layers - 1) + 2 * tokens + 10 * classes
    passes = 4 if method == "calshift" else 2
    flops = 2 * passes * squares * tower.words.shape[1] ** 2
    taken = interleaved({method: step})[method]
    share = flops / taken / matmul_rate(pick_device("auto"))
    return f"Share of matmul's rate: {method}, {classes} classes", f"{taken:.3g} s", f"{share:.0%}"


def usual_text_step(model, classes, batch):
    device = model.logit_scale.device
    plain = PlainPrompts(model, spaced_names(classes), CONTEXT)
    context = (0.02 * torch.randn(CONTEXT, 512, device=device)).requires_grad_()
    optimiser = torch.optim.SGD([context], RATE, momentum=0.9, weight_decay=5e-4)
    images = torch.randn(batch, 512, device=device)
    labels = torch.randint(classes, (batch,), device=device)

    def step():
        optimiser.zero_grad()
        functional.cross_entropy(plain.logits(images, context), labels).backward()
        optimiser.step()

    return step


def calshift_peak_gb(weights, classes, batch):
    """Run in a process of its own: its peak resident memory, or its GPU's."""
    device = pick_device("auto")
    our_step(tower_in(weights, device), "calshift", classes, batch)[0]()
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return peak_megabytes() / 1e3


def whole_cell(times, classes, batch, views):
    """Seconds of the usual cell and of ours, from the timed steps and image batches."""
    steps = EPOCHS * (classes * SHOTS // batch)
    encoding = views * math.ceil(classes * SHOTS / batch) * times["images"]
    return steps * (times["images"] + times["usual text"]), encoding + steps * times["coop"]


def main(quick: bool = False) -> None:
    classes, batch, repeats = (5, 2, 1) if quick else (100, 32, 3)
    many, device = 10 * classes, pick_device("auto")
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "weights.safetensors"
        model = random_clip(open_clip.get_model_config("ViT-B-16-quickgelu"), weights).to(device)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peak = pool.submit(calshift_peak_gb, weights, many, batch).result()
        tower = tower_in(weights, device)
        coop, tokens = our_step(tower, "coop", classes, batch)
        coop_many, tokens_many = our_step(tower, "coop", many, batch)
        pixels = torch.randn(batch, 3, 224, 224, device=device)
        short = {"coop": coop, "calshift": our_step(tower, "calshift", classes, batch)[0]}
        long = {
            "images": partial(model.encode_image, pixels),
            "usual text": usual_text_step(model, classes, batch),
            "coop, many": coop_many,
            "calshift, many": our_step(tower, "calshift", many, batch)[0],
        }
        # Each long task is warmed up and timed between rounds of the short ones.
        times, rounds = {}, []
        for name, task in long.items():
            rounds.append(interleaved(short, 2, warm_up=not rounds))
            times |= interleaved({name: task}, 1 if device.type == "cpu" else repeats)
        times |= {name: statistics.median(each[name] for each in rounds) for name in short}

    def ratio(label, slow, fast, **target):
        return label, f"{slow:.3g} s / {fast:.3g} s", against(slow / fast, "{:.1f}x", **target)

    usual = times["images"] + times["usual text"]
    growth = f"{tokens_many / tokens:.1f}x the tokens ({many} classes)"
    rows = [
        ratio("Usual CoOp step / ours", usual, times["coop"], least=40),
        ratio("The text side alone", times["usual text"], times["coop"], least=20),
        ratio("CalShift step / CoOp step", times["calshift"], times["coop"], most=2.5),
        ratio(
            f"The same, {many} classes",
            times["calshift, many"],
            times["coop, many"],
            most=2.5,
        ),
        (f"Peak memory of CalShift, {many} classes", "", against(peak, "{:.1f} GB", most=8)),
        ratio(growth, times["coop, many"], times["coop"], most=1.2 * tokens_many / tokens),
        *(
            ratio(
                f"Usual cell / ours with {views} views*", *whole_cell(times, classes, batch, views)
            )
            for views in (10, EPOCHS)
        ),
        *(
            share_of_matmul(tower, method, count, batch)
            for count in (7, classes)
            for method in ("coop", "calshift")
        ),
    ]
    title = f"Prompts: ViT-B/16, {classes} classes, batch {batch}, {device.type}"
    print_table(title, ["What", "Times", "Result"], rows)
    print(
        f"\n*Extrapolated from the timed steps and image batch to {SHOTS} shots, {EPOCHS} epochs."
        " Ours includes encoding its views; start-up and decoding are left out on both sides."
    )


if __name__ == "__main__":
    run(main)
