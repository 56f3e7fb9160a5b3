# What the set-up scripts share. Each function does nothing if its work is already done.

cd "$(dirname "$0")/.."
PATH="$PATH:/usr/sbin:/sbin"
tools=target/tools

fail() {
    printf 'error: %s\n  help: %s\n' "$1" "$2" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# install_packages PACKAGE...
install_packages() {
    has apt-get || fail "missing: $*" "install them with your package manager, and run this again"
    echo "Installing $*" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# need_commands COMMAND=PACKAGE...
need_commands() {
    local pair missing=()
    for pair in "$@"; do
        has "${pair%=*}" || missing+=("${pair#*=}")
    done
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# need_venv NAME REQUIREMENTS makes $tools/NAME, again whenever Python or the requirements change.
need_venv() {
    local venv key
    # Its scripts have its path in them. Checkouts may share one through a symbolic link.
    venv=$(realpath -m "$tools/$1")
    need_commands python3=python3
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$(python3 --version) is too old" "put Python 3.11 or newer first on PATH"
    key=$({ echo "$venv"; python3 -VV; cat "$2"; } | sha256sum)
    [ "$(cat "$venv/key" 2>/dev/null)" != "$key" ] || return 0

    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
    echo "Installing $2 into $venv" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
    # Last, so that an install that is interrupted starts again.
    echo "$key" >"$venv/key"
}

# need_conda NAME PACKAGE... makes $tools/NAME from conda-forge, again whenever the list changes.
need_conda() {
    local prefix="$PWD/$tools/$1"
    shift
    [ "$(cat "$prefix/key" 2>/dev/null)" != "$*" ] || return 0
    has micromamba || fail "missing: micromamba, to fetch $*" "put it on PATH, and run this again"
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
    echo "$*" >"$prefix/key"
}
