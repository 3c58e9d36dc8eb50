name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.14", args: --postgres-version=18 }
          - { python: "3.15", args: --postgres-version=15 }
          - { python: "3.15", args: --postgres-version=18 }
          - { python: "3.14", args: --postgres-version=15, resolution: lowest-direct }
          - { python: "3.15", args: --testcontainers }
    env:
      UV_RESOLUTION: ${{ matrix.resolution || 'highest' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests of upgrades run earlier releases from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make pytest ARGS=${{ matrix.args }}

  lint-and-upstream:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make lint test-upstream
