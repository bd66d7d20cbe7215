name: bisectbot
description: Answer /bisect under an issue with the build, the package and the commit that broke its script.
branding:
  icon: git-commit
  color: orange

inputs:
  step:
    description: >-
      `authorise`, `bisect`, `watch` or `report`; `handle` for all of them at once;
      or `install`, which only puts `bisectbot` on the path.
    default: handle
  token:
    description: The token that comments. The `bisect` step is never given it.
    default: ${{ github.token }}
  job-result:
    description: For `report`, how the job before it ended.
    default: ""

outputs:
  next:
    description: After `authorise`, the step to run (`bisect` or `watch`); empty if there is none.
    value: ${{ steps.bisectbot.outputs.next }}

runs:
  using: composite
  steps:
    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        version: 0.13.15
        enable-cache: false

    - name: Install bisectbot
      shell: bash
      # The path's own variable is right inside a job's container, where the expression is not.
      run: | # zizmor: ignore[github-env] The path is the runner's own, and holds nothing from the event.
        tool="$RUNNER_TEMP/bisectbot-tool"
        cd "$GITHUB_ACTION_PATH"
        uv venv --quiet --clear --no-project --python '>=3.11' "$tool/venv"
        uv pip install --quiet --python "$tool/venv" .
        mkdir -p "$tool/bin"
        ln -sf "$tool/venv/bin/bisectbot" "$tool/bin/"
        echo "$tool/bin" >> "$GITHUB_PATH"

    - name: Run bisectbot
      id: bisectbot
      if: inputs.step != 'install'
      shell: bash
      env:
        STEP: ${{ inputs.step }}
        GITHUB_TOKEN: ${{ inputs.step != 'bisect' && inputs.token || '' }}
        BISECTBOT_JOB_RESULT: ${{ inputs.job-result }}
      # With exec, a cancellation's signal reaches bisectbot, and no shell is left holding the token.
      run: |
        export BISECTBOT_TICKET="$RUNNER_TEMP/bisectbot/ticket.json" BISECTBOT_ANSWER="$RUNNER_TEMP/bisectbot/answer.json"
        exec bisectbot github "$STEP"
