#!/bin/sh
# PreToolUse: refuses writes to secrets. Needs only a POSIX shell, grep, sed and tr.
set -u
export LC_ALL=C

refuse() {
    echo "$1" >&2
    exit 2
}

# Quotes inside a JSON string are escaped, so this finds real "path" keys and never file content.
paths=$(tr -d '\n\r' |
    grep -aoE '[{,][[:space:]]*"path"[[:space:]]*:[[:space:]]*"([^"\\]|\\.)*"' |
    sed -E 's/^[^:]*:[[:space:]]*"//; s/"$//; s,\\/,/,g')
[ -n "$paths" ] || refuse "safety-check.sh found no path in this call, so it cannot tell that the write is safe."

is_secret() {
    case $(printf '/%s' "$1" | tr '[:upper:]' '[:lower:]' | sed -E 's,(/+\.?)+$,,') in
    */id_*.pub) return 1 ;;
    */.ssh/* | */.gnupg/*) return 0 ;;
    */.env*/*) is_secret "${1##*/}" ;;
    */.env*[._-]example | */.env*[._-]sample | */.env*[._-]template | */.env*[._-]dist | */.env*[._-]defaults) return 1 ;;
    */.env* | *.pem | *.key | *.p12 | *.pfx | *.ppk | *.jks) return 0 ;;
    */id_rsa* | */id_dsa* | */id_ecdsa* | */id_ed25519*) return 0 ;;
    */.aws/credentials | */.netrc) return 0 ;;
    *) return 1 ;;
    esac
}

while IFS= read -r path; do
    # A link with a harmless name may lead to a secret.
    target=$(readlink -f -- "$path" 2>/dev/null) || target=$path
    if is_secret "$path" || is_secret "$target"; then
        refuse "$path may hold secrets, so it must not be written. Ask the user to edit it."
    fi
done <<PATHS
$paths
PATHS
