"""Short jobs fork from a process that has imported their libraries, which takes them seconds.

This is what a job's command runs, so it imports next to nothing. It hands the job to a server, of
which there is one for each run and each Python (so one for each conda env).
"""

import fcntl
import marshal
import os
import socket
import sys
import zlib

from frozencal.workflow import ERROR_MARK

FOLDER_VARIABLE = "FROZENCAL_WARM_FOLDER"  # where the jobs of one Snakemake find their servers
STARTED, REFUSED = b"+", b"-"  # the server's first answer; the job's status follows
_KILLED_HINT = "If memory ran short, lower memory_mb or --cores, and run again."


def run_warm(arguments: list[str], server_command: list[str]) -> int | None:
    """Run a job in a fork of the server and return its status, or None if it has to start cold."""
    if FOLDER_VARIABLE not in os.environ:
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            _connect(connection, server_command)
            socket.send_fds(connection, [b"."], [1, 2])
            connection.sendall(marshal.dumps((arguments, dict(os.environ))))
            if connection.recv(1) != STARTED:
                return None
        except OSError:  # the folder is out of a container's sight, or the server died
            return None
        status = connection.recv(1)
    if not status:
        output, log, _threads = arguments
        with open(log, "a", encoding="utf-8") as file:
            print(f"{ERROR_MARK}The job for {output} was killed. {_KILLED_HINT}", file=file)
    return status[0] if status else 1


def _connect(connection: socket.socket, server_command: list[str]) -> None:
    """Start this Python's server if none is listening."""
    address = f"{os.environ[FOLDER_VARIABLE]}/{zlib.crc32(os.fsencode(sys.executable)):x}"
    with open(f"{address}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection.connect_ex(address) == 0:
            return
        if os.path.exists(address):
            os.unlink(address)
        with socket.create_server(address, family=socket.AF_UNIX, backlog=4096) as listener:
            streams = [
                (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ]
            os.posix_spawn(server_command[0], server_command, os.environ, file_actions=streams)
            connection.connect(address)
