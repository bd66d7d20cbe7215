# Copy this to .github/workflows/sweep.yml. Then point each `OWNER/bisectbot@000...` at a commit of bisectbot,
# and set the shards' `runs-on` to your GPU runners. docs/sweeps.md explains the rest.
name: sweep

on:
  schedule:
    - cron: "43 17 * * *" # torch has come out as late as 16:29 UTC. Schedules on the hour get dropped.
  workflow_dispatch:

permissions: {}

concurrency:
  group: sweep

env:
  BISECTBOT_STATE_REMOTE: ${{ github.server_url }}/${{ github.repository }}.git
  BISECTBOT_STATE_BRANCH: bisectbot-state
  # BISECTBOT_ISSUE: OWNER/REPO#1 # Where to tell of broken and missing nightlies.

jobs:
  shard:
    name: Shard ${{ matrix.shard }}
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 360
    strategy:
      fail-fast: false # A shard exits with 1 when it finds a regression.
      matrix:
        shard: [1, 2, 3, 4]
    permissions:
      contents: read # To read the repros and the state. Nothing on this runner can write.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/bisectbot@0000000000000000000000000000000000000000
        with:
          step: install
      - name: Run this shard's repros
        timeout-minutes: 340 # Before the job's limit, so that what was recorded is still uploaded.
        env:
          GITHUB_TOKEN: ${{ github.token }}
          BISECTBOT_SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          mkdir -p repros
          exec bisectbot sweep repros --state "$RUNNER_TEMP/state" --no-push --max-time 14400
      # In a job's container the runner translates only the first line of `path`, so there must be one folder.
      - name: Collect this shard's records
        if: always()
        run: |
          mkdir -p "$RUNNER_TEMP/shard" "$RUNNER_TEMP/state/nights" "$RUNNER_TEMP/state/wheels"
          cp -r "$RUNNER_TEMP/state/nights" "$RUNNER_TEMP/state/wheels" "$RUNNER_TEMP/shard"
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard
          overwrite: true
          retention-days: 7

  report:
    name: Merge and report
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # To push the state branch. This job runs no repro.
      issues: write # To comment.
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - uses: OWNER/bisectbot@0000000000000000000000000000000000000000
        with:
          step: install
      - name: Merge the shards, comment and push
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          mkdir -p repros "$RUNNER_TEMP/shards" "$RUNNER_TEMP/report"
          exec bisectbot sweep repros --state "$RUNNER_TEMP/state" --merge "$RUNNER_TEMP/shards" --comment \
            --page "$RUNNER_TEMP/report/index.html" --junit "$RUNNER_TEMP/report/junit.xml"
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: status-page
          path: ${{ runner.temp }}/report
          overwrite: true
