#!/bin/sh
# Plays one turn in a temporary project: a routine command runs unasked, a forbidden one is blocked, a script is
# confined if the sandbox works here, and an edit and the deletion of an ignored folder are undone.
# A script stands in for the model, so this needs no account.
# With an argument, the session's HTML report is written to that file.
set -eu
report=${1:+$(realpath "$(dirname "$1")")/$(basename "$1")}
cd "$(dirname "$0")/.."
cargo build --locked
PATH="$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd):$PATH"
export WIREWARD_SCRIPT="$PWD/config/demo.json"

folder=$(mktemp -d /tmp/demo.XXXXXX)
trap 'rm -rf "$folder"' EXIT
export WIREWARD_HOME="$folder/home"
mkdir "$folder/project"
cd "$folder/project"
printf '# Notes\nWritten by hand.\n' >notes.md
echo 'KEY=not-for-the-agent' >.env
echo 'cat .env' >peek.sh
mkdir recordings
echo 'the only copy' >recordings/monday.txt
echo recordings >.gitignore

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

show wireward init
# Without a terminal, a call that needs an approval is rejected. Where there is no sandbox, the script is one.
show wireward run --session demo "Tidy up the notes" </dev/null
show wireward log diff
[ -z "$report" ] || wireward log report -o "$report"
show wireward undo
show cat notes.md recordings/monday.txt

grep -q 'only copy' recordings/monday.txt
grep -q 'by hand' notes.md
! wireward log show --json | grep -q not-for-the-agent
