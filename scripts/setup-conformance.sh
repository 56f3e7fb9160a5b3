#!/usr/bin/env bash
# Installs the MCP conformance suite and a Node that runs it. `cargo xtask conformance` runs it.
set -euo pipefail
scripts=$(realpath "$(dirname "$0")")
. "$scripts/lib.sh"

suite=@modelcontextprotocol/conformance@0.1.16

"$scripts/setup-tests.sh"

if [ ! -x "$tools/node/bin/node" ]; then
    if has node && has npm && [ "$(node --print 'parseInt(process.versions.node)')" -ge 22 ]; then
        mkdir -p "$tools/node/bin"
        ln -sf "$(node --print process.execPath)" "$tools/node/bin/node"
    elif has micromamba; then
        echo "Installing Node into $tools/node" >&2
        micromamba create --quiet --yes --prefix "$PWD/$tools/node" --channel conda-forge 'nodejs>=22'
    else
        fail "the conformance suite needs Node 22 or newer" "install that, or micromamba to fetch it"
    fi
fi

if [ "$(cat "$tools/conformance/key" 2>/dev/null)" != "$suite" ]; then
    echo "Installing $suite into $tools/conformance" >&2
    PATH="$PWD/$tools/node/bin:$PATH" npm install --silent --ignore-scripts --prefix "$tools/conformance" "$suite"
    echo "$suite" >"$tools/conformance/key"
fi
