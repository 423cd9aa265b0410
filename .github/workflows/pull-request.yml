name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      PIP_FIND_LINKS: /tmp/wheels
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - name: Make the environment for the traced run on the oldest Python
        run: |
          python -m venv "$RUNNER_TEMP/oldest"
          "$RUNNER_TEMP/oldest/bin/pip" install --no-compile numpy
          "$RUNNER_TEMP/oldest/bin/pip" install --no-compile --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
          echo "SHARDCASE_TEST_PYTHON_3_10=$RUNNER_TEMP/oldest/bin/python" >> "$GITHUB_ENV"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          # One archive, so that the hard links between the two survive.
          path: |
            ~/.cache/shardcase
            ~/.cache/uv
          key: cpu-${{ runner.arch }}-${{ hashFiles('*/*/locks/*.txt') }}
          restore-keys: cpu-${{ runner.arch }}-
      - name: Offer the CPU build of torch, so that no CUDA build is downloaded
        run: >
          pip download --no-deps --dest "$PIP_FIND_LINKS"
          --index-url https://download.pytorch.org/whl/cpu torch==2.13.0
      - run: .ci/run
