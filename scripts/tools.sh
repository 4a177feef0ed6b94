# shellcheck shell=bash
# Sourced from the repository's root: functions that install pinned tools into .e2e/, and put them on the PATH.

e2e="$PWD/.e2e"
mkdir -p "$e2e"

# from_conda FOLDER PACKAGE...
from_conda() {
    local folder="$e2e/$1"
    shift
    if ! command -v micromamba >/dev/null; then
        echo "This needs $* on PATH, or micromamba to install it." >&2
        exit 1
    fi
    [ -d "$folder/bin" ] || micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
    PATH="$folder/bin:$PATH"
}

# Zig is the C compiler and linker for other systems: an older glibc, and macOS.
with_zig() {
    if [ ! -x "$e2e/zig/bin/maturin" ]; then
        python3 -m venv "$e2e/zig"
        "$e2e/zig/bin/pip" install --quiet ziglang==0.15.2 cargo-zigbuild==0.24.1 maturin==1.17.1
    fi
    PATH="$e2e/zig/bin:$PATH"
}
