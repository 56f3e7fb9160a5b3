"""deploy/weir.service, under a real systemd."""

import json
import shutil
import subprocess
from pathlib import Path

from machine import LOGS, SHARED, WORKSPACE, run, wait_until
from server import FORBIDDING, HTTP

CONFIG = Path("/etc/weir/weir.yaml")


def test():
    shutil.copy(SHARED / "weir", "/usr/local/bin/weir")
    shutil.copy(WORKSPACE / "deploy/weir.service", "/run/systemd/system")
    CONFIG.parent.mkdir(exist_ok=True)
    CONFIG.write_text("{}")
    run("systemctl", "daemon-reload")
    try:
        run("systemctl", "start", "weir")
        assert_captured("/first")
        run("/usr/local/bin/weir", "doctor")
        reloads()
        restarts()
    finally:
        run("systemctl", "stop", "weir")
        (LOGS / "unit.log").write_text(journal())
    assert show("Result") == "success"
    assert call("/forbidden")


def reloads():
    process = show("MainPID")
    CONFIG.write_text("{timeout: {}}")
    assert subprocess.run(["systemctl", "reload", "weir"], capture_output=True).returncode != 0
    CONFIG.write_text(json.dumps(FORBIDDING))
    run("systemctl", "reload", "weir")
    wait_until("the rule applies", lambda: not call("/forbidden"))
    assert show("MainPID") == process


def restarts():
    process = show("MainPID")
    run("systemctl", "kill", "--signal=KILL", "weir")
    wait_until("Weir is back", lambda: show("MainPID") not in (process, "0") and show("ActiveState") == "active")
    assert_captured("/again")


def assert_captured(path):
    assert call(path)
    wait_until(f"{path} is logged", lambda: f'"path":"{path}"' in journal())


def call(path):
    """From a unit that runs as another user."""
    unit = ["systemd-run", "--quiet", "--collect", "--service-type=oneshot", "--slice=agents.slice", "--uid=65534"]
    return subprocess.run([*unit, "curl", "--silent", "--fail", HTTP + path]).returncode == 0


def show(name):
    return run("systemctl", "show", "--value", f"--property={name}", "weir").strip()


def journal():
    return run("journalctl", "--unit=weir", "--output=cat", "--all")
