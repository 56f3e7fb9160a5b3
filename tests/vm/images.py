"""Images of one layer, made from this machine's files: the VM has no registry."""

import hashlib
import json
import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

from machine import SHARED, run

# A name with a host is taken as it is, by containerd and the kubelet alike.
WEIR, AGENT = "weir.test/weir", "weir.test/agent"
ROOTS = "etc/ssl/certs/ca-certificates.crt"


def load_weir(tag):
    """The layout of deploy/Containerfile."""
    with tempfile.TemporaryDirectory() as root:
        add_program(root, SHARED / "weir", "usr/local/bin/weir")
        add_file(root, f"/{ROOTS}", ROOTS)
        load(f"{WEIR}:{tag}", root, {"Entrypoint": ["weir"], "Env": ["PATH=/usr/local/bin"]})


def load_agent():
    """BusyBox and curl. It is the sandboxes' image too, so by default it sleeps."""
    with tempfile.TemporaryDirectory() as root:
        add_file(root, "/run/vm/bin/busybox", "bin/busybox")
        for name in ["sh", "sleep", "wget", "httpd", "cat", "grep"]:
            os.symlink("busybox", f"{root}/bin/{name}")
        add_program(root, "/usr/bin/curl", "bin/curl")
        add_file(root, f"/{ROOTS}", ROOTS)
        load(f"{AGENT}:1", root, {"Cmd": ["sleep", "100000"], "Env": ["PATH=/bin"]})


def add_program(root, source, path):
    add_file(root, source, path)
    for library in re.findall(r"(/\S+) \(0x", run("ldd", Path(root, path))):
        add_file(root, library, library.lstrip("/"))


def add_file(root, source, path):
    Path(root, path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, Path(root, path))


def load(name, root, config):
    """Gives containerd an archive in the format of `docker save`."""
    os.chmod(root, 0o755)
    with tempfile.TemporaryDirectory() as directory:
        layer, archive = Path(directory, "layer.tar"), Path(directory, "image.tar")
        run("tar", "--create", "--owner=0", "--group=0", "--file", layer, "--directory", root, ".")
        layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.read_bytes()).hexdigest()}"]}
        documents = {
            "config.json": {"architecture": "amd64", "os": "linux", "config": config, "rootfs": layers},
            "manifest.json": [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}],
        }
        with tarfile.open(archive, "w") as tar:
            tar.add(layer, layer.name)
            for file, document in documents.items():
                Path(directory, file).write_text(json.dumps(document))
                tar.add(Path(directory, file), file)
        run("ctr", "--namespace=k8s.io", "images", "import", archive)
