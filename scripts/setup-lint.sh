#!/usr/bin/env bash
# Installs the linters that CI runs.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

cargo fmt --version &>/dev/null || rustup component add rustfmt
cargo clippy --version &>/dev/null || rustup component add clippy
need_venv lint scripts/requirements-lint.txt
