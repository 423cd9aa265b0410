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
    runs-on: [self-hosted, linux, gpu]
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
      - run: nox -s nightly -- --root "$NIGHTS"
      - name: GPU tests and slow tests
        if: ${{ !cancelled() }}
        run: nox -s tests -- tests -m "gpu or slow"
      - name: Job summary
        if: ${{ !cancelled() }}
        run: cat "$NIGHTS/latest/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: nightly-${{ github.run_number }}
          path: ${{ env.NIGHTS }}/latest/
