#!/bin/sh
# PreToolUse: refuses writes to secrets. It runs for every write, so it starts only one program, grep,
# unless a path has a capital letter or a link in it.
set -u
export LC_ALL=C

refuse() {
    echo "$1" >&2
    exit 2
}

is_secret() {
    name=/$1
    case $name in
    *[[:upper:]]*) name=$(printf %s "$name" | tr '[:upper:]' '[:lower:]') ;;
    esac
    # A slash or a dot at the end still names the same file.
    while [ "$name" != "${name%/}" ] || [ "$name" != "${name%/.}" ]; do
        name=${name%/*}
    done
    case $name in
    */id_*.pub) return 1 ;;
    */.ssh/* | */.gnupg/*) return 0 ;;
    */.env*/*) is_secret "${name##*/}" ;;
    */.env*[._-]example | */.env*[._-]sample | */.env*[._-]template | */.env*[._-]dist | */.env*[._-]defaults) return 1 ;;
    */.env* | *.pem | *.key | *.p12 | *.pfx | *.ppk | *.jks) return 0 ;;
    */id_rsa* | */id_dsa* | */id_ecdsa* | */id_ed25519*) return 0 ;;
    */.aws/credentials | */.netrc) return 0 ;;
    *) return 1 ;;
    esac
}

has_link() {
    step=$1
    until [ -L "$step" ]; do
        [ "$step" != "${step%/*}" ] || return 1
        step=${step%/*}
    done
}

# Quotes inside a JSON string are escaped, so this finds real "path" keys and never file content.
fields=$(grep -aoE '(^|[{,])[[:space:]]*"path"[[:space:]]*:[[:space:]]*"([^"\\]|\\.)*"') ||
    refuse "safety-check.sh found no path in this call, so it cannot tell that the write is safe."

while IFS= read -r field; do
    path=${field#*:*\"}
    path=${path%\"}
    # JSON may write a slash with a backslash before it.
    while [ "$path" != "${path#*\\/}" ]; do
        path=${path%%\\/*}/${path#*\\/}
    done
    # A link with a harmless name may lead to a secret.
    if is_secret "$path" || { has_link "$path" && is_secret "$(readlink -f -- "$path")"; }; then
        refuse "$path may hold secrets, so it must not be written. Ask the user to edit it."
    fi
done <<FIELDS
$fields
FIELDS
