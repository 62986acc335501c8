name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # one test upgrades from the first release
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Cache the lab's programs and the Python packages
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/node-handover
            ~/.cache/uv
          key: ${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('constraints.txt', 'tools/handover_lab/toolchain.py') }}
      - run: make test
