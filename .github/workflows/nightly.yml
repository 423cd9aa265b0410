name: Nightly

# Never on pull requests: cases run code, and this runner is somebody's machine.
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  gpu:
    # Without a GPU, as with NIGHTLY_RUNNER set to ["ubuntu-latest"], the night is emulated.
    runs-on: ${{ fromJSON(vars.NIGHTLY_RUNNER || '["self-hosted", "linux", "gpu"]') }}
    # The steps' own limits add up to less, so the job is never cancelled before its upload.
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Keep environments, earlier nights and the example database outside the workspace
        run: |
          kept="$HOME/shardcase-nightly"
          rm -f "$kept/nights/latest"
          echo "SHARDCASE_CACHE=$kept/cache" >> "$GITHUB_ENV"
          echo "NIGHTS=$kept/nights" >> "$GITHUB_ENV"
      - run: pip install nox
      - run: nox -s nightly -- --root "$NIGHTS" --minutes 210
        timeout-minutes: 230
      - name: GPU tests and slow tests
        if: ${{ !cancelled() }}
        run: nox -s tests -- tests -m "gpu or slow"
        timeout-minutes: 110
      - name: Job summary
        if: ${{ always() }}
        run: cat "$NIGHTS/latest/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: nightly-${{ github.run_number }}
          path: ${{ env.NIGHTS }}/latest/
