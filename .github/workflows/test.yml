name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Lint and test
        if: runner.os == 'Linux'
        run: make test
      - name: Test
        if: runner.os != 'Linux'
        shell: bash
        run: |
          python -m pip install --upgrade "pip>=25.1"
          python -m pip install --editable ".[remote,sign]" --group test
          python -m pytest
