#!/usr/bin/env bash
# Installs each file in dist/ into a clean home with no Rust, and runs init, a confined turn and undo there.
# This needs Python, npm and bubblewrap.
set -euo pipefail
dist="$(cd "$(dirname "$0")/../dist" && pwd)"
homes=$(mktemp -d /var/tmp/wireward-dist.XXXXXX)
trap 'rm -rf "$homes"' EXIT

install_archive() { mkdir -p "$1/bin" && tar --extract --file "$dist"/*.tar.gz --directory "$1/bin" --strip-components 1; }
install_npm() { npm install --silent --offline --global --prefix "$1" "$dist"/*.tgz; }
install_wheel() { python3 -m pip install --quiet --no-index --ignore-installed --prefix "$1" "$dist"/*.whl; }

for kind in archive npm wheel; do
    home="$homes/$kind"
    mkdir -p "$home/app"
    "install_$kind" "$home/.local"
    # shellcheck disable=SC2016
    env -i -C "$home/app" HOME="$home" PATH="$home/.local/bin:$home/.local/local/bin:/usr/bin:/bin" WIREWARD_ENGINE=script sh -ec '
        echo mine >notes.txt
        wireward init
        wireward run --sandbox "!echo \$WIREWARD_SANDBOX >notes.txt" </dev/null
        test "$(cat notes.txt)" = 1
        wireward undo
        test "$(cat notes.txt)" = mine
    ' >"$homes/log" 2>&1 || { cat "$homes/log"; exit 1; }
    echo "The $kind works."
done
