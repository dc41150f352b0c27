"""Import what each job needs, once, and fork for it.

It serves one run and starts after that run was planned, so it holds no older code than the keys
describe. Jobs stop if a module that it holds is edited later (see `frozencal.files`).
"""

import ast
import atexit
import gc
import inspect
import marshal
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from frozencal.registry import syntax_tree
from frozencal.workflow.warm_client import FOLDER_VARIABLE, REFUSED, STARTED

COLD_VARIABLE = "FROZENCAL_COLD"
LIFELINE = "lifeline"  # a pipe in the servers' folder, which closes when Snakemake ends in any way
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# So that finished jobs leave no zombies, and the server outlives Ctrl-C for long enough to tidy up.
_IGNORED = (signal.SIGCHLD, signal.SIGINT)


def offer_warm_starts() -> None:
    """Let this Snakemake's jobs start warm. On macOS, forking after these imports is unsafe."""
    os.environ.pop(FOLDER_VARIABLE, None)  # a cluster job inherits that of another machine
    if sys.platform != "linux" or os.environ.get(COLD_VARIABLE):
        return
    folder = tempfile.mkdtemp(prefix="frozencal-")  # which only this user can enter
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.mkfifo(os.path.join(folder, LIFELINE))
    os.open(os.path.join(folder, LIFELINE), os.O_RDWR)
    os.environ[FOLDER_VARIABLE] = folder


def serve() -> NoReturn:
    """Answer on the socket that is standard input, until Snakemake has ended."""
    folder, listener = os.environ[FOLDER_VARIABLE], socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    lifeline = os.open(os.path.join(folder, LIFELINE), os.O_RDONLY | os.O_NONBLOCK)
    # Neither a thread pool nor CUDA survives a fork, so no import may start one.
    os.environ |= dict.fromkeys(_THREAD_VARIABLES, "1") | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    gc.disable()  # imports make little garbage, and are quicker so
    while _is_open(lifeline):
        if listener.fileno() in select.select([listener.fileno(), lifeline], [], [])[0]:
            with listener.accept()[0] as connection, suppress(OSError, EOFError):
                _answer(connection, listener, lifeline)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _is_open(lifeline: int) -> bool:
    try:
        return bool(os.read(lifeline, 1))
    except BlockingIOError:
        return True


def _answer(connection: socket.socket, listener: socket.socket, lifeline: int) -> None:
    streams = socket.recv_fds(connection, 1, 2)[1]
    try:
        with connection.makefile("rb") as request:
            arguments, environment = marshal.load(request)
        if not _preload(arguments[0]):
            connection.sendall(REFUSED)
            return
        gc.freeze()  # or a job's first collection would copy every page of the server
        if os.fork() == 0:
            try:
                listener.close()
                _take_the_clients_place(streams, environment)
                connection.sendall(STARTED)
                _run(arguments, connection, lifeline)
            finally:
                os._exit(1)
    finally:
        for stream in streams:
            os.close(stream)


def _take_the_clients_place(streams: list[int], environment: dict[str, str]) -> None:
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
    os.environ.clear()
    os.environ.update(environment)
    for number in _IGNORED:
        signal.signal(number, signal.SIG_DFL)
    gc.enable()


def _run(arguments: list[str], connection: socket.socket, lifeline: int) -> None:
    from frozencal.workflow.worker import run_job

    def end_with_client_or_snakemake() -> None:
        select.select([connection.fileno(), lifeline], [], [])
        os._exit(1)

    threading.Thread(target=end_with_client_or_snakemake, daemon=True).start()
    output, log, threads = arguments
    if int(threads) > 1:
        _use_threads(int(threads))
    connection.sendall(bytes([run_job(output, log, int(threads))]))


def _use_threads(threads: int) -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)


# What the server imports before it forks for a job.

# What the library and its own libraries import only on first use.
_FOR_EVERY_JOB = ["pandas", "pyarrow.parquet", "pyarrow.dataset", "pyarrow.pandas_compat"]
_FOR_EVERY_NETWORK = ["frozencal.backbones.encoder"]
_FOR_LIBRARY = {
    "timm": ["timm"],
    "open_clip": ["open_clip"],
    "transformers": ["transformers.modeling_utils", "transformers.models.auto.modeling_auto"],
}
_RULES_THAT_BUILD_NETWORKS = {
    *("store_weights", "train_miniature", "race_backbones", "encode_part", "prompt_cell")
}
_FOR_PROMPTS_ON_CUDA = ["torch._inductor.config"]  # by torch.use_deterministic_algorithms


def _preload(output: str) -> bool:
    """Import what the job will need. False if it is better started cold."""
    # NumPy comes with these, and must come only now that threads are limited.
    from frozencal.workflow.costs import is_long
    from frozencal.workflow.jobs import current_run_plans

    plans = current_run_plans()
    job, on_gpu = plans.job(output), plans.torch_build == "cuda"
    if is_long(job, on_gpu):
        return False  # it gains little, and a benchmark follows only a cold job's memory
    with suppress(Exception):  # the job meets the same error, and reports it
        modules = [*imports_of(type(job.stage)), *_FOR_EVERY_JOB]
        if job.rule in _RULES_THAT_BUILD_NETWORKS:
            modules += _FOR_EVERY_NETWORK
            for each in plans.jobs:
                if each.rule == "store_weights" and each.output in [output, *job.inputs]:
                    modules += _FOR_LIBRARY.get(each.arguments["spec"]["library"], [])
            modules += _FOR_PROMPTS_ON_CUDA if job.rule == "prompt_cell" and on_gpu else []
        for module in modules:
            import_module(module)
    torch = sys.modules.get("torch")
    return not (torch and torch.cuda.is_initialized())


def imports_of(stage: type) -> list[str]:
    """The modules that a stage's methods import, inherited ones included."""
    found: list[str] = []
    for each in stage.__mro__[:-1]:
        tree = syntax_tree(Path(inspect.getfile(each)))
        [definition] = (n for n in tree.body if getattr(n, "name", "") == each.__name__)
        for node in ast.walk(definition):
            if isinstance(node, ast.Import):
                found += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module:
                found.append(node.module)
    return found
