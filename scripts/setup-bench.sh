#!/usr/bin/env bash
# Installs what the benchmark and the soak need and the machine lacks.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need_commands ip=iproute2 nsenter=util-linux taskset=util-linux bpftool=bpftool haproxy=haproxy nginx=nginx-light
[ -e /usr/lib/nginx/modules/ngx_stream_module.so ] || install_packages libnginx-mod-stream
