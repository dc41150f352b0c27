"""What the server imports before it forks for a job."""

import sys
from contextlib import suppress
from importlib import import_module

from frozencal.plan.jobs import Job
from frozencal.runtime.orders import Orders, current_orders
from frozencal.runtime.resources import is_long
from frozencal.runtime.stage import load_stage

# What stages and their libraries import only on first use.
_FOR_EVERY_JOB = ["pandas", "pyarrow.parquet", "pyarrow.dataset", "pyarrow.pandas_compat"]
_FOR_EVERY_NETWORK = ["frozencal.backbones.encoder"]
_FOR_LIBRARY = {
    "timm": ["timm"],
    "open_clip": ["open_clip"],
    "transformers": ["transformers.modeling_utils", "transformers.models.auto.modeling_auto"],
}
_RULES_THAT_BUILD_NETWORKS = {"store_weights", "train_miniature", "encode_part", "prompt_cell"}
_FOR_PROMPTS_ON_CUDA = ["torch._inductor.config"]  # by torch.use_deterministic_algorithms


def preload(output: str) -> bool:
    """Import what the job will need. False if it is better started cold."""
    orders = current_orders()
    job = orders.jobs[output]
    if is_long(job, on_gpu=orders.torch_build == "cuda"):
        return False  # it gains little, and a benchmark follows only a cold job's memory
    with suppress(Exception):  # the job meets the same error, and reports it
        load_stage(job.rule)
        for module in [*_FOR_EVERY_JOB, *_for_its_network(job, orders)]:
            import_module(module)
    torch = sys.modules.get("torch")
    return not (torch and torch.cuda.is_initialized())


def _for_its_network(job: Job, orders: Orders) -> list[str]:
    if job.rule not in _RULES_THAT_BUILD_NETWORKS:
        return []
    related = [job, *(orders.jobs[path] for path in job.inputs)]
    weights = next(each for each in related if each.rule == "store_weights")
    modules = [*_FOR_EVERY_NETWORK, *_FOR_LIBRARY.get(weights.arguments["spec"]["library"], [])]
    is_cuda_prompt = job.rule == "prompt_cell" and orders.torch_build == "cuda"
    return modules + (_FOR_PROMPTS_ON_CUDA if is_cuda_prompt else [])
