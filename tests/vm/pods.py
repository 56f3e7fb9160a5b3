"""The agents' pods."""

import json
import subprocess
from pathlib import Path

import images
from cluster import change, get, is_ready
from machine import wait_until
from server import HTTP

NAMESPACE, CONTAINER = "default", "agent"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
RUNC = ["runc", "--root=/run/containerd/runc/k8s.io"]
# What `weir wait` asks.
WAIT = "http://127.87.69.73:82/"


def create(name, script=None, *, is_labelled=True, waits=True, bundle=False, annotations=None):
    """A pod with no privileges, whose first act by default is to call `/NAME`."""
    script = script or f"wget -qO- {HTTP}/{name}"
    agent = {"name": CONTAINER, "image": f"{images.AGENT}:1", "args": ["sh", "-c", f"{script}\nexec sleep 100000"]}
    wait = {"name": "weir-wait", "image": f"{images.WEIR}:1", "args": ["wait", "--timeout=10m"]}
    for container in [agent, wait]:
        container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    spec = {
        "containers": [agent],
        "initContainers": [wait] if is_labelled and waits else [],
        "securityContext": {"runAsUser": 1000, "runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    if bundle:
        spec["volumes"] = [{"name": "weir", "emptyDir": {}}]
        agent["volumeMounts"] = wait["volumeMounts"] = [{"name": "weir", "mountPath": "/weir"}]
        agent["env"] = [{"name": "CURL_CA_BUNDLE", "value": "/weir/ca.pem"}]
        wait["args"].append("--bundle=/weir/ca.pem")
    labels = {"weir/capture": "enabled"} if is_labelled else {}
    change("POST", PODS, {"metadata": {"name": name, "labels": labels, "annotations": annotations}, "spec": spec})


def running(name):
    """Waits until it runs, and returns it."""
    return wait_until(f"{name} runs", lambda: is_ready(pod := get(f"{PODS}/{name}")) and pod)


def delete_all():
    change("DELETE", PODS)
    wait_until("the pods are gone", lambda: not get(PODS)["items"])


def execute(pod, *command):
    """Runs a command in its container. That takes neither the kubelet nor the API server."""
    return subprocess.run([*RUNC, "exec", container_id(pod), *command], capture_output=True, text=True)


def pid(pod):
    """Of its container's first process."""
    state = subprocess.run([*RUNC, "state", container_id(pod)], capture_output=True, check=True)
    return json.loads(state.stdout)["pid"]


def container_id(pod):
    return pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")


def cgroup(pod):
    """The systemd driver spells the uid with underscores."""
    return next(Path("/sys/fs/cgroup").glob(f"kubepods*/**/*pod{pod['metadata']['uid'].replace('-', '?')}*"))


def output(name):
    """The lines that its container has printed."""
    logs = sorted(Path("/var/log/pods").glob(f"{NAMESPACE}_{name}_*/{CONTAINER}/*.log"))
    return [line.split(" ", 3)[3] for log in logs for line in log.read_text().splitlines()]
