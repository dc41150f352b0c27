"""The benchmarks of heads, prompts and encoding, on random weights and cut to fit the device check.

Each imports its own libraries, so that one that is missing stops no other.
"""

import tempfile
from functools import partial
from pathlib import Path

from torch.nn import functional

from frozencal.backbones.weights import write_weights
from frozencal.devices import pick_device
from tests.benchmarks.timing import command_line, interleaved, print_table

DEVICE = pick_device("auto")


def heads(size):
    from tests.benchmarks import sweep

    rows, epochs = {"quick": (2304, 1), "small": (45_000, 2), "large": (45_000, 25)}[size]
    matmul, table = sweep.MatmulRate(), []
    for classes in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            files = sweep.write_synthetic(Path(folder), rows, 768, classes)
            took = sweep.compare(files, epochs, 1, matmul)
        lead = min(took["tensors"], took["our kernel"]) / took["cell"]
        share = sweep.operations(rows, 768, classes) / took["cell"] / matmul.usual
        table.append([classes, f"{took['cell'] * 1e3:.2f}", f"{lead:.1f}x", f"{share:.0%}"])
    header = [
        "Classes",
        "ms a configuration and epoch",
        "Against a tensor loop",
        "Of matmul's median rate",
    ]
    print_table(f"V1's grid on {rows:,} x 768 features ({sweep.DEVICE})", header, table)


def prompts(size):
    from tests.devices.networks import PROMPT_PARAMS, Prompts

    def usual_step(problem):
        context = problem.context.clone().requires_grad_()
        functional.cross_entropy(problem.usual_logits(context), problem.labels).backward()

    class_counts, repeats = {"quick": ([4], 1), "small": ([37], 2), "large": ([37, 100, 200], 9)}[
        size
    ]
    table = []
    for classes in class_counts:
        problem = Prompts(classes, DEVICE)
        steps = {
            method: partial(problem.trainer(method).step, problem.images, problem.labels, 1e-6)
            for method in PROMPT_PARAMS
        }
        took = interleaved(steps | {"usual": partial(usual_step, problem)}, repeats)
        ratios = took["usual"] / took["coop"], took["calshift"] / took["coop"]
        table.append([classes, f"{took['coop'] * 1e3:.1f}", *map("{:.1f}x".format, ratios)])
    header = ["Classes", "ms a CoOp step", "Against all 77 tokens", "CalShift step / CoOp step"]
    print_table(f"Prompts on ViT-B/16's text tower ({DEVICE.type})", header, table)


def encoding(size):
    from tests.benchmarks import extraction
    from tests.devices.networks import BACKBONES

    images, repeats = {"quick": (8, 1), "small": (16, 1), "large": (2048, 2)}[size]
    table = []
    for name, build in BACKBONES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_weights(Path(folder, "weights"), build().weights)
            took = extraction.speed(Path(folder), images, repeats)
        table.append(
            [name, f"{images / took['ours']:.1f}", f"{took['script'] / took['ours']:.2f}x"]
        )
    header = ["Backbone", "Images/s", "Against a DataLoader script"]
    print_table(f"Encoding {images:,} JPEG files in float32 ({DEVICE.type})", header, table)


BENCHMARKS = {each.__name__: each for each in (heads, prompts, encoding)}

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    given = parser.parse_args()
    BENCHMARKS[given.name](
        "quick" if given.quick else "large" if DEVICE.type == "cuda" else "small"
    )
