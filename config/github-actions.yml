# An example for .github/workflows/ in your own repository. docs/ci.md explains it.
name: Agent
on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is to do
        required: true

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # The agent must not find a token in git's config.
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false

      - name: Install Kimi Code, wireward and bubblewrap
        env:
          # The address or the path of wireward's npm package, the .tgz file that scripts/dist.sh builds.
          WIREWARD_PACKAGE: ${{ vars.WIREWARD_PACKAGE }}
        run: |
          npm install -g @moonshot-ai/kimi-code@2.1.0 "${WIREWARD_PACKAGE:?Set this variable of the repository}"
          sudo apt-get update && sudo apt-get install -y bubblewrap ripgrep
          # Ubuntu's AppArmor would stop bubblewrap. This machine is thrown away after the job.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      # Fetch the project's dependencies here, because commands in the sandbox have no network.

      - name: Run the agent
        env:
          KIMI_MODEL_NAME: ${{ vars.KIMI_MODEL_NAME }}
          KIMI_MODEL_API_KEY: ${{ secrets.KIMI_API_KEY }}
          # A subscription's key needs its own address. Left empty, this is that of Moonshot's platform.
          KIMI_MODEL_BASE_URL: ${{ vars.KIMI_MODEL_BASE_URL }}
          # In a variable, the task stays text. In the script itself, the shell would run parts of it.
          TASK: ${{ inputs.task }}
        run: |
          mkdir "$RUNNER_TEMP/run"
          wireward run --trust-project --sandbox \
            --timeout 20m --idle-timeout 5m --max-tokens 2000000 --max-calls 200 \
            --verify 'make test' --output "$RUNNER_TEMP/run/result.json" -- "$TASK"

      - name: Keep the work as a patch
        run: |
          # This tree has exactly the files that passed the checks.
          tree=$(jq -er .verification.tree "$RUNNER_TEMP/run/result.json")
          git diff --binary --no-ext-diff "$GITHUB_SHA" "$tree" > "$RUNNER_TEMP/run/work.patch"

      - name: Write the report
        if: always()
        run: wireward log report -o "$RUNNER_TEMP/run/report.html"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: agent-run
          path: ${{ runner.temp }}/run
