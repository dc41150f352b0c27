"""A stand-in for `python` that has the slow third-party imports behind it.

A run on miniature data spends most of its time importing Snakemake, torch and their like. So a
server imports them once for all tests, and forks for each command. frozencal itself is never
imported in advance. Tests of signals, hash seeds and start-up use the real interpreter.
"""

import json
import os
import resource
import socket
import sys
from contextlib import contextmanager

PRELOADED = (
    *("snakemake.cli", "smart_open", "pandas", "pyarrow.parquet", "pyarrow.dataset"),
    *("pydantic.type_adapter", "scipy.stats", "scipy.optimize", "jinja2", "PIL.Image"),
    *("matplotlib.figure", "matplotlib.backends.backend_pdf", "torch", "open_clip"),
    *("snakemake.workflow", "matplotlib.backends.backend_agg", "matplotlib.style", "sklearn.base"),
)


@contextmanager
def preloaded_python(environment):
    """Yield the path of an executable that can stand in for `sys.executable`."""
    import shlex
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        address, executable = f"{folder}/socket", f"{folder}/python"
        client = shlex.join([sys.executable, "-PS", __file__, address, executable])
        with open(executable, "w") as script:
            script.write(f'#!/bin/sh\nexec {client} "$@"\n')
        os.chmod(executable, 0o755)
        command = [sys.executable, "-P", __file__, "--serve", address, executable]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield executable


def run_without_packages(executable, arguments):
    """`python -S SCRIPT` needs no imports, so it runs here. What it starts gets the stand-in."""
    sys.executable, sys.argv = executable, arguments
    sys.path.insert(0, os.path.dirname(arguments[0]))
    with open(arguments[0]) as script:
        exec(script.read(), {"__name__": "__main__", "__file__": arguments[0]})


def call(address, arguments):
    """Run `python ARGUMENTS` as if in this process, and return its status."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        request = json.dumps([arguments, os.getcwd(), dict(os.environ), limit])
        connection.sendall(request.encode() + b"\n")
        return int(connection.recv(16))


def serve(address, executable):
    """Serve until standard input closes. Commands see `executable` as their interpreter."""
    import gc
    import importlib
    import select
    import signal

    for name in PRELOADED:
        importlib.import_module(name)
    gc.freeze()
    gc.set_threshold(200_000)  # a short command would spend a fifth of its time collecting
    sys.executable = executable
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork():
                continue
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            streams = socket.recv_fds(connection, 1, 3)[1]
            request = json.loads(connection.makefile().readline())
            if child := os.fork():
                _supervise(child, connection, streams)
        return _become(streams, *request)
    return None


def _supervise(child, connection, streams):
    """Report the child's status, or kill it and its own children if the caller is killed."""
    import select
    import signal

    for stream in streams:
        os.close(stream)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([connection], [], [], 0.01)[0]:
            os.killpg(child, signal.SIGKILL)
            os._exit(0)
    connection.sendall(str(os.waitstatus_to_exitcode(ended[1])).encode())
    os._exit(0)


def _become(streams, arguments, folder, environment, limit):
    import atexit
    import runpy
    import threading

    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_FSIZE, tuple(limit))
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    if not is_module:
        sys.path.insert(0, os.path.dirname(sys.argv[0]))
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        # Tearing down the preloaded modules would take a second.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(ending.code)


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(*sys.argv[2:])
    elif sys.argv[3] == "-S":
        run_without_packages(sys.argv[2], sys.argv[4:])
    else:
        sys.exit(call(sys.argv[1], sys.argv[3:]))
