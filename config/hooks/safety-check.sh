#!/bin/sh
# PreToolUse: refuses writes to secrets. It runs for every write, so it starts only one program, grep,
# unless a path has a link in it.
set -u
export LC_ALL=C

refuse() {
    echo "$1" >&2
    exit 2
}

# replace_all TEXT OLD NEW leaves its result in $replaced. Printing it would take a new process.
replace_all() {
    replaced=$1
    while [ "$replaced" != "${replaced#*"$2"}" ]; do
        replaced=${replaced%%"$2"*}$3${replaced#*"$2"}
    done
}

is_secret() {
    name=/$1
    # Some file systems ignore case, so the name is compared in lower case.
    for letters in Aa Bb Cc Dd Ee Ff Gg Hh Ii Jj Kk Ll Mm Nn Oo Pp Qq Rr Ss Tt Uu Vv Ww Xx Yy Zz; do
        replace_all "$name" "${letters%?}" "${letters#?}"
        name=$replaced
    done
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
    replace_all "$path" '\/' /
    path=$replaced
    # A link with a harmless name may lead to a secret.
    if is_secret "$path" || { has_link "$path" && is_secret "$(readlink -f -- "$path")"; }; then
        refuse "$path may hold secrets, so it must not be written. Ask the user to edit it."
    fi
done <<FIELDS
$fields
FIELDS
