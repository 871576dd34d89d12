"""Runs Yosys and SymbiYosys from this Python's environment."""

import os
import signal
import subprocess
import sysconfig

TIMEOUT_SECONDS = 600


def run(folder, *command):
    """Gives all that the command printed. A solver that it started does not outlive it."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            return process.communicate(timeout=TIMEOUT_SECONDS)[0]
        finally:
            # On this signal SymbiYosys ends its solvers, which are in process groups of their own.
            process.send_signal(signal.SIGTERM)
