"""deploy/weir.service, under a real systemd."""

import json
import shutil
import subprocess
from pathlib import Path

from machine import LOGS, SHARED, WORKSPACE, run, wait_until
from server import FORBIDDING, HTTP

CONFIG = Path("/etc/weir/weir.yaml")


def test():
    install(SHARED / "weir")
    shutil.copy(WORKSPACE / "deploy/weir.service", "/run/systemd/system")
    CONFIG.parent.mkdir(exist_ok=True)
    CONFIG.write_text("{}")
    run("systemctl", "daemon-reload")
    try:
        run("systemctl", "start", "weir")
        assert_captured("/first")
        run("/usr/local/bin/weir", "doctor")
        reloads()
        upgrades()
        restarts()
    finally:
        run("systemctl", "stop", "weir")
        (LOGS / "unit.log").write_text(journal())
    assert show("Result") == "success"
    assert call("/forbidden")


def install(binary):
    run("install", binary, "/usr/local/bin/weir")


def try_reload():
    return subprocess.run(["systemctl", "reload", "weir"], capture_output=True).returncode == 0


def reloads():
    process = show("MainPID")
    CONFIG.write_text("{timeout: {}}")
    assert not try_reload()
    CONFIG.write_text(json.dumps(FORBIDDING))
    run("systemctl", "reload", "weir")
    wait_until("the rule applies", lambda: not call("/forbidden"))
    assert show("MainPID") == process


def upgrades():
    old = show("MainPID")
    # It passes the check, and then fails to start.
    broken = Path("/run/broken")
    broken.write_text('#!/bin/sh\n[ "$1" = check ]')
    install(broken)
    assert not try_reload()
    assert show("MainPID") == old
    assert_captured("/still")

    install(SHARED / "weir")
    assert try_reload()
    assert show("MainPID") not in (old, "0")
    wait_until("the old Weir has exited", lambda: not Path("/proc", old).exists())
    assert (show("ActiveState"), show("NRestarts")) == ("active", "0")
    assert_captured("/upgraded")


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
