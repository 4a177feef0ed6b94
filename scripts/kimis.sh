# shellcheck shell=bash
# Sourced from the repository's root: installs the pinned Kimis into .e2e/
# and exports where they are. Python and Node come from PATH if they are new enough, else from micromamba.

# shellcheck source=scripts/tools.sh
source scripts/tools.sh

if [ ! -x "$e2e/kimi-cli/bin/kimi" ]; then
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null || from_conda python python=3.12 pip
    python3 -m venv "$e2e/kimi-cli"
    "$e2e/kimi-cli/bin/pip" install --quiet kimi-cli==1.49.0
fi

node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 22 || (a === 22 && b >= 19) ? 0 : 1)' 2>/dev/null ||
    from_conda node nodejs=24
# Kimi Code would download ripgrep on first use.
command -v rg >/dev/null || from_conda ripgrep ripgrep

packages=(@moonshot-ai/kimi-code@2.1.0 @moonshot-ai/kimi-agent-sdk@0.1.8 zod@4 acpx@0.19.1)
if [ "$(cat "$e2e/npm/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    npm install --silent --no-audit --no-fund --prefix "$e2e/npm" "${packages[@]}"
    echo "${packages[*]}" >"$e2e/npm/installed"
fi

export PATH
export E2E_KIMI_CLI="$e2e/kimi-cli/bin/kimi"
export E2E_KIMI_CODE="$e2e/npm/node_modules/.bin/kimi"
export E2E_NODE_MODULES="$e2e/npm/node_modules"
