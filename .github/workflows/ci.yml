name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        script: [run, package]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      # The CPU build of torch. PyPI's comes with CUDA, and would fill most of the runner's 14 GB.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.script == 'run'
      - run: .ci/${{ matrix.script }}
