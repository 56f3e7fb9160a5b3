"""Runs in the VM: the kernel's tests, that of the systemd unit, and then those on a cluster."""

import argparse
import os
import subprocess
import sys
import traceback

import cluster
import phases
import pods
import server
import unit
import weir
from machine import LOGS, SHARED, run, say

# The test binaries that the host has put in the shared directory.
KERNEL = ["capture", "fleet", "https"]


def main():
    options = parse()
    LOGS.mkdir(exist_ok=True)
    say(f"Linux {os.uname().release}")
    failed = []
    for name in options.phases:
        say(f"{name}: started")
        try:
            if name.partition("::")[0] in KERNEL:
                test_kernel(*name.split("::", 1))
            elif name == "unit":
                prepare_server()
                unit.test()
            else:
                test_cluster(name, options)
            say(f"{name}: ok")
        except Exception:
            traceback.print_exc()
            say(f"{name}: FAILED")
            failed.append(name)
    if options.shell:
        subprocess.run(["bash"])
    say(f"{len(options.phases) - len(failed)} passed; failed: {', '.join(failed) or 'none'}")
    sys.exit(bool(failed))


def parse():
    every = ["capture", "fleet", "https::sharing", "unit", *phases.ALL]
    parser = argparse.ArgumentParser(prog="cargo xtask test-vm")
    parser.add_argument("phases", nargs="*", default=every)
    parser.add_argument("--pods", type=int, required=True)
    parser.add_argument("--driver", required=True)
    parser.add_argument("--shell", action="store_true")
    options = parser.parse_args()
    for name in {phase.partition("::")[0] for phase in options.phases} - {*every, *KERNEL}:
        parser.error(f"no phase is called {name}: choose from {', '.join(every)}")
    return options


def test_kernel(name, part=""):
    run("/run/modprobe", "fuse")
    # The shared directory is not cached, and some tests mount over /run.
    run("cp", SHARED / "weir", SHARED / name, "/var/tmp")
    assert ": test" in run(f"/var/tmp/{name}", "--list", part), f"no test matches {part}"
    subprocess.run([f"/var/tmp/{name}", part], env={**os.environ, "WEIR_BIN": "/var/tmp/weir"}, check=True)


def prepare_server():
    cluster.prepare_node()
    server.start()


def test_cluster(name, options):
    prepare_server()
    cluster.boot(options.driver)
    pods.delete_all()
    # Only what follows counts.
    weir.follow()
    weir.seen.clear()
    server.paths.clear()
    server.end_stream.clear()
    try:
        phases.ALL[name](options)
    finally:
        weir.follow()


main()
