"""Import what each job needs, once, and fork for it.

It serves one run and starts after that run was planned, so it holds no older code than the keys
describe. Jobs stop if a module that it holds is edited later (see `frozencal.files`).
"""

import gc
import marshal
import os
import select
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from frozencal.runtime.warm import FOLDER_VARIABLE, LIFELINE, REFUSED, STARTED

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# So that finished jobs leave no zombies, and the server outlives Ctrl-C for long enough to tidy up.
_IGNORED = (signal.SIGCHLD, signal.SIGINT)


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
    from frozencal.runtime.warm.preloading import preload  # only now that threads are limited

    streams = socket.recv_fds(connection, 1, 2)[1]
    try:
        with connection.makefile("rb") as request:
            arguments, environment = marshal.load(request)
        if not preload(arguments[0]):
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
    from frozencal.runtime.stage import run_job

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
