"""A Kubernetes cluster of one node, with RBAC enforced."""

import functools
import http.client
import json
import os
import secrets
import select
import socket
import ssl
from pathlib import Path

import images
from machine import STATE, WORKSPACE, run, say, start, wait_until

NODE, NODE_ADDRESS = "node", "10.99.0.1"
# The `kubernetes` service's address. The API server listens on it, so no kube-proxy is needed.
API_ADDRESS = "10.96.0.1"
KUBECONFIG, TOKEN = STATE / "kubeconfig", STATE / "token"
CERTIFICATE, KEY, PUBLIC_KEY = STATE / "api.crt", STATE / "api.key", STATE / "api.pub"
CA, CA_KEY = STATE / "ca.crt", STATE / "ca.key"
CONTAINERD = "/run/containerd/containerd.sock"

os.environ["PATH"] += f":/run/vm/usr/bin:{WORKSPACE}/target/tools/kubernetes/bin:{WORKSPACE}/target/tools/helm/bin"
os.environ["KUBECONFIG"] = str(KUBECONFIG)
# Memory is cheap here, and collecting it is not.
os.environ["GOGC"] = "400"


@functools.cache
def boot(driver):
    """Does nothing a second time."""
    write_credentials()
    start("etcd", "etcd", "--data-dir", STATE / "etcd", "--heartbeat-interval=1000", "--election-timeout=5000")
    start_containerd(driver)
    start_api_server()
    start_controllers()
    start_kubelet(driver)
    wait_until("the node is ready", lambda: is_ready(get(f"/api/v1/nodes/{NODE}")))
    wait_until("the controllers run", lambda: get("/api/v1/namespaces/default/serviceaccounts/default"))
    node = get(f"/api/v1/nodes/{NODE}")["status"]["nodeInfo"]
    say(f"Kubernetes {node['kubeletVersion']} is up, on {node['containerRuntimeVersion']}, with the {driver} driver")


@functools.cache
def prepare_node():
    STATE.mkdir(parents=True)
    socket.sethostname(NODE)
    run("mount", "--make-rshared", "/")
    run("ip", "link", "set", "lo", "up")
    for address in [NODE_ADDRESS, API_ADDRESS]:
        run("ip", "address", "add", address, "dev", "lo")


def write_credentials():
    make_certificate(CA, CA_KEY)
    leaf = [f"subjectAltName=IP:{API_ADDRESS}", "basicConstraints=CA:FALSE"]
    make_certificate(CERTIFICATE, KEY, *leaf, issuer=["-CA", CA, "-CAkey", CA_KEY])
    run("openssl", "pkey", "-in", KEY, "-pubout", "-out", PUBLIC_KEY)
    TOKEN.write_text(secrets.token_hex())
    (STATE / "tokens.csv").write_text(f"{TOKEN.read_text()},admin,admin,system:masters\n")
    server = {"server": f"https://{API_ADDRESS}", "certificate-authority": str(CA)}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": TOKEN.read_text()}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    KUBECONFIG.write_text(json.dumps(config))


def make_certificate(certificate, key, *extensions, issuer=()):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc".split()
    added = [word for extension in extensions for word in ["-addext", extension]]
    run(*request, *issuer, "-subj", f"/CN={certificate.stem}", *added, "-out", certificate, "-keyout", key)


def start_api_server():
    server = start(
        "api-server",
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={API_ADDRESS}",
        "--secure-port=443",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={CERTIFICATE}",
        f"--tls-private-key-file={KEY}",
        f"--token-auth-file={STATE}/tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged=false",
        f"--service-account-issuer=https://{API_ADDRESS}",
        f"--service-account-key-file={PUBLIC_KEY}",
        f"--service-account-signing-key-file={KEY}",
        # No controller here would lift the taint.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--enable-priority-and-fairness=false",
        # With an etcd as old as conda-forge's, the cache never catches up, and polls without end.
        "--watch-cache=false",
        "--feature-gates=SizeBasedListCostEstimate=false",
        "--etcd-readycheck-timeout=1m",
    )

    def is_up():
        assert server.poll() is None, "the API server has exited"
        try:
            return request("GET", "/readyz")[0] == 200
        except OSError:
            return False

    wait_until("the API server is ready", is_up)


def start_controllers():
    client = [f"--kubeconfig={KUBECONFIG}", "--leader-elect=false", "--secure-port=0"]
    controllers = "--controllers=daemonset,serviceaccount,root-ca-cert-publisher"
    start("controller-manager", "kube-controller-manager", *client, controllers, f"--root-ca-file={CA}")
    start("scheduler", "kube-scheduler", *client)


def start_containerd(driver):
    ipam = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
    (STATE / "cni").mkdir()
    (STATE / "cni/pods.conflist").write_text(json.dumps(network))
    (STATE / "containerd.toml").write_text(f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{images.AGENT}:1"
        cni = {{ bin_dir = "/run/vm/usr/lib/cni", conf_dir = "{STATE}/cni" }}
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options = {{ SystemdCgroup = {json.dumps(driver == "systemd")} }}
        [timeouts]
        "io.containerd.timeout.shim.cleanup" = "5m"
        "io.containerd.timeout.shim.shutdown" = "5m"
        "io.containerd.timeout.task.state" = "5m"
    """)
    start("containerd", "containerd", "--log-level=warn", "--config", STATE / "containerd.toml")
    wait_until("containerd listens", Path(CONTAINERD).exists)
    images.load_agent()


def start_kubelet(driver):
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
        "cgroupDriver": driver,
        "enableServer": False,
        "authentication": {"webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "resolvConf": "",
        "nodeStatusUpdateFrequency": "1m",
        "nodeLeaseDurationSeconds": 400,
        "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False,
        "runtimeRequestTimeout": "20m",
        # Emulated, a container uses far more than its share of a CPU.
        "cpuCFSQuota": False,
        "crashLoopBackOff": {"maxContainerRestartPeriod": "20s"},
        "featureGates": {"KubeletCrashLoopBackOffMax": True},
    }
    (STATE / "kubelet.json").write_text(json.dumps(config))
    flags = [f"--config={STATE}/kubelet.json", f"--kubeconfig={KUBECONFIG}", f"--node-ip={NODE_ADDRESS}"]
    start("kubelet", "kubelet", *flags, "--housekeeping-interval=5m")


def is_ready(node_or_pod):
    conditions = (node_or_pod or {}).get("status", {}).get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def get(path):
    """The object, or None if there is none."""
    status, body = request("GET", path)
    assert status in (200, 404), f"GET {path}: {status} {body}"
    return json.loads(body) if status == 200 else None


def change(method, path, document=None):
    status, body = request(method, path, document)
    assert status < 300, f"{method} {path}: {status} {body}"
    return json.loads(body)


def request(method, path, document=None):
    """Emulated, kubectl takes seconds to start."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {TOKEN.read_text()}", "Content-Type": kind}
    # The server closes a connection that has been idle for 90 s, and sends nothing else unasked.
    if connection().sock and select.select([connection().sock], [], [], 0)[0]:
        connection().close()
    try:
        connection().request(method, path, document and json.dumps(document), headers)
        response = connection().getresponse()
        return response.status, response.read()
    except OSError:
        connection().close()
        raise


@functools.cache
def connection():
    return http.client.HTTPSConnection(API_ADDRESS, context=ssl.create_default_context(cafile=CA))
