"""A stand-in for `python` that has the slow third-party imports behind it.

A job on miniature data spends nine tenths of its time importing torch and its like. So a server
imports them once, and forks for each command. frozencal itself is never imported in advance.
"""

import json
import os
import resource
import socket
import sys

PRELOADED = (
    *("snakemake.cli", "snakemake.iocontainers", "pandas", "pyarrow.parquet", "scipy.stats"),
    *("matplotlib.figure", "matplotlib.backends.backend_pdf", "torch", "open_clip"),
)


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
    import runpy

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
    (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        serve(*sys.argv[2:])
    else:
        sys.exit(call(sys.argv[1], sys.argv[2:]))
