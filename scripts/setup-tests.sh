#!/usr/bin/env bash
# Installs what the tests need and the machine lacks. `cargo xtask test` runs it.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need_commands runc=runc ip=iproute2 nsenter=util-linux setpriv=util-linux mount=mount curl=curl openssl=openssl node=nodejs
need_commands update-ca-certificates=ca-certificates
need_venv agents tests/agents/requirements.txt
need_venv agents-legacy tests/agents/requirements-legacy.txt
need_venv peers tests/peers/requirements.txt
need_venv prometheus tests/prometheus/requirements.txt

if has helm; then
    mkdir -p "$tools/helm/bin"
    ln -sf "$(command -v helm)" "$tools/helm/bin/helm"
else
    need_conda helm kubernetes-helm=4
fi
