# Test on each system and build its wheel. The wheels stay with the run; nothing is published.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.10", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    env:
      DETMAP_KERNELS: precompiled # fail, rather than fall back to numba.njit
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Build the wheel, and install it
        run: |
          python -m pip install build
          python -m build
          python -m pip install "$(echo dist/*.whl)[test]"
      - name: Score the sample, with nothing left to compile
        run: |
          DETMAP_CACHE=unused detmap eval fixtures/sample/gt.json fixtures/sample/dt.json --verify
          test ! -e unused
      - name: Test
        if: runner.os != 'Windows'
        run: python -m pytest -n auto
      - name: Test the core, since some other tests need a POSIX shell
        if: runner.os == 'Windows'
        run: python -m pytest -n auto tests/{native,data,parsing,engine,geometry,protocols}
      - uses: actions/upload-artifact@v7
        if: matrix.python == '3.14' # one wheel serves every version of Python
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
