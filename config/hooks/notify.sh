#!/bin/sh
# SubagentStart and SubagentStop: a desktop notification where there is a desktop.
# The same line is printed, so that it shows in the run log.
set -u
export LC_ALL=C

payload=$(tr -d '\n\r')

field() {
    printf '%s' "$payload" |
        sed -nE 's/.*[{,][[:space:]]*"'"$1"'"[[:space:]]*:[[:space:]]*"([A-Za-z0-9 ._-]*)".*/\1/p'
}

case $(field hook_event_name) in
SubagentStart) message="Subagent $(field agent_name) started" ;;
SubagentStop) message="Subagent $(field agent_name) finished" ;;
*) message="Kimi: $(field hook_event_name)" ;;
esac
echo "$message"

if command -v osascript >/dev/null 2>&1; then
    osascript -e 'on run argv' -e 'display notification (item 1 of argv) with title "Kimi"' -e 'end run' "$message"
elif [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ] && command -v notify-send >/dev/null 2>&1; then
    notify-send -- Kimi "$message"
fi >/dev/null 2>&1
exit 0
