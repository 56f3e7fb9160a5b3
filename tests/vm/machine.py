"""The VM's paths, and ways to run and to wait that every phase uses."""

import subprocess
import time
from pathlib import Path

WORKSPACE = Path(__file__).resolve().parents[2]
# Shared with the host, which puts the programs under test here and reads the logs.
SHARED = Path("/run/shared")
LOGS = SHARED / "logs"
STATE = Path("/var/lib/test")

# In seconds of the VM's clock. Only a failing test waits this long.
PATIENCE = 600


def run(*command, input=None):
    """Runs a command to its end, and returns its output."""
    done = subprocess.run([str(word) for word in command], input=input, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def start(name, *command):
    """Starts a command in the background, with its output in the logs."""
    with open(LOGS / f"{name}.log", "a") as log:
        words = [str(word) for word in command]
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    (STATE / f"{name}.pid").write_text(str(process.pid))
    return process


def wait_until(what, condition):
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.5)
    return found


def say(text):
    print(f"[{time.monotonic():5.0f} s] {text}")
