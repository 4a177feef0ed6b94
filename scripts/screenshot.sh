#!/bin/sh
# Draws docs/question.svg from a real Kimi's screen, and docs/report.png from the demo's session with Chromium.
set -eu
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
RENEW_PICTURE=1 scripts/e2e.sh picture
scripts/demo.sh "$folder/report.html" >/dev/null

# Chromium does not start as root with its own sandbox on.
if [ "$(id -u)" -eq 0 ]; then set -- --no-sandbox; else set --; fi
chromium "$@" --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --user-data-dir="$folder/profile" --hide-scrollbars \
    --window-size=1040,1560 --screenshot="$PWD/docs/report.png" "file://$folder/report.html"
