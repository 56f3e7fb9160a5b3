"""The tests on the cluster. Each deploys the Weir that it needs, and starts with no agent's pod."""

import base64
import json
import os
import signal
import urllib.request
from pathlib import Path

import cluster
import pods
import server
import weir
from machine import STATE, run, say, wait_until
from server import HTTP, HTTPS


def waiting(options):
    """Pods that wait are captured from their first act. Deleted, they leave nothing."""
    pod = weir.deploy()
    before = weir.holdings(pod)
    names = [f"waiting-{number}" for number in range(options.pods)]
    for name in names:
        pods.create(name)
    wait_until("all have called", lambda: all(f"/{name}" in server.paths for name in names))
    for name in names:
        weir.captured(name, f"/{name}")
    say(f"{len(names)} of {len(names)} pods that wait were captured, with their names")
    assert_nothing_is_left(pod, before)


def hasty(options):
    """Of pods that do not wait, each is captured or reported."""
    weir.deploy()
    names = [f"hasty-{number}" for number in range(options.pods)]
    for name in names:
        pods.create(name, waits=False)
    wait_until("all have called", lambda: all(f"/{name}" in server.paths for name in names))
    for name in names:
        wait_until(f"{name} is accounted for", lambda it=name: weir.responses(f"/{it}") or weir.events("uncovered", it))
    caught = [weir.captured(name, f"/{name}") for name in names if weir.responses(f"/{name}")]
    reported = [name for name in names if weir.events("uncovered", name)]
    say(f"{len(caught)} of {len(names)} pods that do not wait were captured, and {len(reported)} reported uncovered")


def labels(_):
    """An unlabelled pod is untouched. A label attaches it, and the label's removal detaches it."""
    pod = weir.deploy()
    doctor = pods.execute(pod, "weir", "doctor")
    assert doctor.returncode == 0, doctor
    pods.create("plain", is_labelled=False)
    plain = pods.running("plain")
    wait_until("it has called", lambda: "/plain" in server.paths)
    assert weir.redirects(plain) == 0
    assert not run("nsenter", f"--net=/proc/{pods.pid(plain)}/ns/net", "ss", "--no-header", "--listening", "--tcp")
    assert not weir.events("attached", "plain") and not weir.responses("/plain")

    cluster.change("PATCH", f"{pods.PODS}/plain", {"metadata": {"labels": {"weir/capture": "enabled"}}})
    wait_until("it is attached", lambda: weir.events("attached", "plain"))
    assert_captured(plain, "/labelled")
    assert weir.redirects(plain) == 1
    cluster.change("PATCH", f"{pods.PODS}/plain", {"metadata": {"labels": {"weir/capture": None}}})
    wait_until("it is detached", lambda: weir.events("detached", "plain") and weir.redirects(plain) == 0)
    assert call(plain, "/unlabelled") and not weir.responses("/unlabelled")


def inbound(_):
    """The annotation's ports are steered."""
    weir.deploy()
    pods.create("serving", "httpd -p 8080 -h /bin; echo listening", annotations={"weir/inbound-ports": "8080,9000"})
    address = pods.running("serving")["status"]["podIP"]
    wait_until("it listens", lambda: pods.output("serving"))

    def is_served():
        # A caller may be reset for a moment after the app starts to listen.
        try:
            return urllib.request.urlopen(f"http://{address}:8080/curl").read()
        except OSError:
            return False

    assert wait_until("it serves", is_served) == Path("/usr/bin/curl").read_bytes()
    event = wait_until("the call is logged", lambda: weir.responses("/curl"))[0]
    assert (event["direction"], event["workload"]["pod"]) == ("inbound", "serving"), event


def restarts(_):
    """A container that restarts is captured again, and so is one in a new sandbox."""
    weir.deploy()
    pods.create("phoenix")
    weir.captured("phoenix", "/phoenix")
    os.kill(pods.pid(pods.running("phoenix")), signal.SIGKILL)
    weir.captured("phoenix", "/phoenix", 2)

    processes = pods.cgroup(pods.running("phoenix")).glob("*/cgroup.procs")
    for process in [process for file in processes for process in file.read_text().split()]:
        os.kill(int(process), signal.SIGKILL)
    weir.captured("phoenix", "/phoenix", 3)
    assert server.paths.count("/phoenix") == 3


def reload(_):
    """A change of the ConfigMap applies with no restart."""
    pod = weir.deploy()
    pods.create("ruled")
    weir.captured("ruled", "/ruled")
    ruled = pods.running("ruled")
    weir.seen.clear()
    weir.apply(config=server.FORBIDDING)
    assert wait_until("Weir reloads", lambda: weir.events("reload"))[0]["outcome"] == "applied"
    assert not call(ruled, "/forbidden") and "/forbidden" not in server.paths
    assert weir.captured("ruled", "/forbidden")["end"] == "denied"
    assert pods.container_id(weir.settled()) == pods.container_id(pod)


def outage(_):
    """Capture goes on without the API server, and finds new pods once that is back."""
    pod = weir.deploy()
    pods.create("steady")
    steady = pods.running("steady")
    os.kill(int((STATE / "api-server.pid").read_text()), signal.SIGKILL)
    try:
        wait_until("the API server is gone", lambda: not run("ss", "--no-header", "--listening", "--tcp", "sport 443"))
        assert_captured(steady, "/during-outage")
    finally:
        cluster.start_api_server()
    pods.create("later")
    weir.captured("later", "/later")
    assert not weir.events("detached", "steady")
    assert pods.container_id(weir.settled()) == pods.container_id(pod)


def trust(_):
    """HTTPS is intercepted with the CA of a Secret, which pods trust by injection or from the wait."""
    weir.deploy()
    certificate, key = STATE / "agents.crt", STATE / "agents.key"
    cluster.make_certificate(certificate, key, "keyUsage=critical,keyCertSign")
    files = {"tls.crt": certificate, "tls.key": key, "upstream.crt": server.CERTIFICATE}
    data = {name: base64.b64encode(file.read_bytes()).decode() for name, file in files.items()}
    secret = {"metadata": {"generateName": "ca-"}, "type": "kubernetes.io/tls", "data": data}
    secret = cluster.change("POST", f"/api/v1/namespaces/{weir.NAMESPACE}/secrets", secret)
    tls = {"intercept": [cluster.NODE_ADDRESS], "upstream_ca": ["/etc/weir/ca/upstream.crt"], "trust": "inject"}
    weir.deploy(caSecret=secret["metadata"]["name"], config={"tls": tls})

    pods.create("bundled", f"curl -sS {HTTPS}/bundled", bundle=True)
    pods.create("injected", f"until wget -qO- {pods.WAIT}; do sleep 1; done; curl -sS {HTTPS}/injected", waits=False)
    for name in ["bundled", "injected"]:
        assert weir.captured(name, f"/{name}")["http"]["status"] == 200
    injected = pods.running("injected")
    assert certificate.read_text() in pods.execute(injected, "cat", "/etc/ssl/certs/ca-certificates.crt").stdout
    os.kill(pods.pid(injected), signal.SIGKILL)
    assert weir.captured("injected", "/injected", 2)["http"]["status"] == 200


def upgrade(_):
    """Through a rolling update no call fails or goes unseen, and an open stream is not cut."""
    old = weir.deploy()
    calls = f"while :; do wget -qO- {HTTP}/load || echo failed; sleep 0.2; done"
    pods.create("busy", f"curl -sSN {HTTP}/stream & {calls}")
    wait_until("it is busy", lambda: "data: more" in pods.output("busy") and weir.responses("/load"))

    weir.apply(podAnnotations={"rollout": "again"})
    path = f"{weir.PODS}/{old['metadata']['name']}"
    wait_until("the old pod is told to stop", lambda: cluster.get(path)["metadata"].get("deletionTimestamp"))
    frames = len(pods.output("busy"))
    wait_until("the stream goes on", lambda: len(pods.output("busy")) > frames + 10)
    server.end_stream.set()
    weir.settled()
    busy = pods.running("busy")
    assert weir.redirects(busy) == 1
    assert weir.captured("busy", "/stream")["end"] == "complete"

    os.kill(pods.pid(busy), signal.SIGSTOP)
    wait_until("every call is logged", lambda: len(weir.responses("/load")) == server.paths.count("/load"))
    assert set(pods.output("busy")) == {"data: more", "data: end", ""}, set(pods.output("busy"))
    assert len({event["run"] for event in weir.responses("/load")}) == 2
    assert not weir.events("uncovered", "busy"), weir.events("uncovered", "busy")
    say(f"{server.paths.count('/load')} calls went through the update, and none failed")


def crash(_):
    """With failClosed a dead Weir's pods are refused until it is back. Switching that off frees them."""
    pod = weir.deploy(failClosed=True)
    before = weir.holdings(pod)
    pods.create("closed")
    weir.captured("closed", "/closed")
    closed, pins = pods.running("closed"), weir.pins()
    assert pins > before["pins"]

    # Or else it would restart Weir before the call is made.
    kubelet, process = int((STATE / "kubelet.pid").read_text()), pods.pid(pod)
    os.kill(kubelet, signal.SIGSTOP)
    try:
        os.kill(process, signal.SIGKILL)
        wait_until("Weir is dead", lambda: not Path(f"/proc/{process}").exists())
        assert not call(closed, "/while-dead") and "/while-dead" not in server.paths
    finally:
        os.kill(kubelet, signal.SIGCONT)
    wait_until("Weir is restarted", lambda: pods.container_id(weir.settled()) != pods.container_id(pod))
    assert_captured(closed, "/restarted")
    assert (weir.redirects(closed), weir.pins()) == (1, pins)
    assert_nothing_is_left(weir.settled(), before)

    pods.create("freed")
    freed = pods.running("freed")
    weir.uninstall()
    assert (weir.redirects(freed), weir.pins()) == (0, 0) and call(freed, "/uninstalled")


def call(pod, path):
    return pods.execute(pod, "wget", "-qO-", HTTP + path).returncode == 0


def assert_captured(pod, path):
    assert call(pod, path)
    weir.captured(pod["metadata"]["name"], path)


def assert_nothing_is_left(pod, before):
    """Deletes the agents' pods."""
    history = [weir.holdings(pod)]
    assert history[0]["links"] > before["links"]
    pods.delete_all()

    def is_clean():
        now = weir.holdings(pod)
        if now != history[-1]:
            history.append(now)
            say(f"held: {json.dumps(now)}")
        return all(count <= before[name] for name, count in now.items())

    say(f"held before the pods: {json.dumps(before)}")
    say(f"held with them: {json.dumps(history[0])}")
    wait_until("the pods have left nothing", is_clean)


ALL = {
    phase.__name__: phase
    for phase in [waiting, hasty, labels, inbound, restarts, reload, trust, upgrade, crash, outage]
}
