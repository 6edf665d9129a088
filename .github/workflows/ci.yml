name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install LaTeX, for the tests that compile tables
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends texlive-latex-base texlive-latex-recommended
      # The tests of a real SLURM need root, and those on real graphs need the data. Both skip.
      - run: .ci/run
        env:
          PIP_CONSTRAINT: ${{ github.workspace }}/constraints.txt
