"""Run the stage that makes OUTPUT: python -S run_stage.py OUTPUT LOG THREADS

Without site-packages (-S) it starts at once, and hands the job to a warm process if it can.
"""

import os
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a job without a traceback
    arguments, with_packages = sys.argv[1:], [sys.executable, __file__]
    if sys.flags.no_site:
        from frozencal.workflow.warm_client import run_warm

        status = run_warm(arguments, server_command=[*with_packages, "--serve"])
        if status is None:
            os.execv(sys.executable, [*with_packages, *arguments])
    elif arguments == ["--serve"]:
        from frozencal.workflow.warm_server import serve

        serve()
    else:
        from frozencal.workflow.worker import run_job

        output, log, threads = arguments
        status = run_job(output, log, int(threads))
    os._exit(status)  # tearing torch down takes longer than many a cell, and all files are closed
