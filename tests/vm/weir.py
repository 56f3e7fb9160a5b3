"""Weir, deployed from its chart: its events, and what it holds in the kernel."""

import contextlib
import json
import os
import re
from pathlib import Path

import images
import pods
from cluster import change, get, is_ready
from machine import LOGS, WORKSPACE, run, wait_until

NAMESPACE = "weir"
CHART = WORKSPACE / "deploy/helm/weir"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/weir"

# Each log stays open, since the kubelet removes it with its pod.
logs = {}
seen = []
# The values of the release.
installed = {}


def deploy(**values):
    """Applies the chart, and returns Weir's pod once it is the only one, and ready."""
    apply(**values)
    return settled()


def apply(**values):
    if not get(f"/api/v1/namespaces/{NAMESPACE}"):
        images.load_weir("1")
        change("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    values = {"image": {"repository": images.WEIR, "tag": "1"}, "drainSeconds": 900, **values}
    # Helm takes a minute here.
    if values != installed:
        helm("upgrade", "--install", "weir", CHART, "--values=-", input=json.dumps(values))
        installed.clear()
        installed.update(values)


def uninstall():
    """As docs/kubernetes.md says to."""
    helm("upgrade", "weir", CHART, "--reuse-values", "--set=failClosed=false", "--wait", "--timeout=20m")
    helm("uninstall", "weir")
    installed.clear()
    # This cluster has no garbage collector.
    change("DELETE", PODS)
    wait_until("Weir is uninstalled", lambda: not get(PODS)["items"])


def helm(*arguments, input=None):
    run("helm", f"--namespace={NAMESPACE}", *arguments, input=input)


def settled():
    def only_pod():
        follow()
        daemon_set, found = get(DAEMON_SET), get(PODS)["items"]
        status = daemon_set["status"]
        is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        return is_current and status.get("updatedNumberScheduled") and len(found) == 1 and is_ready(found[0]) and found

    return wait_until("Weir is rolled out", only_pod)[0]


def events(kind, pod=None):
    follow()
    return [event for event in seen if event["type"] == kind and pod in (None, event.get("workload", {}).get("pod"))]


def responses(path):
    return [event for event in events("response") if event["http"]["path"] == path]


def captured(pod, path, count=1):
    """Waits for the last of `count` calls to `path`, checks its names, and returns it."""
    event = wait_until(f"{path} is logged", lambda: responses(path)[count - 1 :])[0]
    names = [event["workload"].get(key) for key in ["namespace", "pod", "container_name"]]
    assert names == [pods.NAMESPACE, pod, pods.CONTAINER] and event["workload"]["container"], event
    return event


def follow():
    for path in Path("/var/log/pods").glob(f"{NAMESPACE}_*/weir/*.log"):
        if path not in logs:
            logs[path] = path.open()
    lines = [line for log in logs.values() for line in log]
    if lines:
        with open(LOGS / "weir.log", "a") as copy:
            copy.writelines(lines)
    fields = (line.split(" ", 3) for line in lines)
    seen.extend(json.loads(text) for _, stream, _, text in fields if stream == "stdout")


def holdings(pod):
    """How many links and pins the node has, and how many listeners and map entries this Weir."""
    process = Path(f"/proc/{pods.pid(pod)}")
    maps, sockets = set(), 0
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets += os.readlink(descriptor).startswith(("socket:", "net:"))
            maps.update(re.findall(r"map_id:\s+(\d+)", (process / "fdinfo" / descriptor.name).read_text()))
    entries = {}
    for table in bpftool("map", "show"):
        # The others have entries that are never absent, or that end with their socket.
        if str(table["id"]) in maps and re.search("hash|trie|sockmap", table["type"]):
            found = bpftool("map", "dump", "id", table["id"])
            entries[table["name"]] = sum("error" not in entry.get("value", []) for entry in found)
    return {"links": len(bpftool("link", "show")), "pins": pins(), "sockets and namespaces": sockets, **entries}


def pins():
    return sum(len(files) for _, _, files in os.walk("/sys/fs/bpf/weir"))


def redirects(pod):
    """How many programs see the IPv4 connections of an agent's pod."""
    # With none, its JSON is malformed.
    return run("bpftool", "cgroup", "show", pods.cgroup(pod), "effective").count("cgroup_inet4_connect")


def bpftool(*arguments):
    return json.loads(run("bpftool", "--json", *arguments))
