#!/bin/sh
# Stop: sends the model back to work while a changed file still has merge conflict markers.
# Add the project's own checks below, such as its tests; exit 2 with what is wrong on stderr.
set -u

# Outside a git work tree there is no telling what has changed.
git rev-parse --is-inside-work-tree >/dev/null 2>&1 || exit 0

conflicts=$({
    git diff --check
    git diff --check --cached
} 2>/dev/null | grep 'leftover conflict marker' | sort -u)

if [ -n "$conflicts" ]; then
    printf 'Resolve these merge conflicts before you finish:\n%s\n' "$conflicts" >&2
    exit 2
fi
