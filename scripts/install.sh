# Sourced by the other scripts, from the root of the checkout.

require() {
    command -v "$1" >/dev/null || { echo "$0: $1 is missing; $2" >&2; exit 2; }
}

# Makes a virtual environment with this checkout and the given requirements, and puts it on the path.
install_into() {
    environment=$PWD/$1
    shift
    require cargo "install Rust 1.88 or later"
    require cc "install a C compiler"
    require python3 "install Python 3.10 or later"
    echo "Building gputrace; the first time takes a few minutes." >&2
    [ -x "$environment/bin/pip" ] || python3 -m venv "$environment"
    PATH=$environment/bin:$PATH
    python -m pip install --quiet --disable-pip-version-check "$@" .
}

# Installs packages from conda-forge into a folder, unless an earlier call did.
conda_into() {
    prefix=$1
    shift
    [ "$(cat "$prefix.done" 2>/dev/null)" != "$*" ] || return 0
    require python3 "install Python 3.10 or later"
    rm -rf "$prefix"
    scripts/conda-create "$prefix" "$@" >&2
    echo "$*" >"$prefix.done"
}
