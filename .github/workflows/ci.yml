name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.session }}
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11"]
        session:
          - lint
          - types
          - tests
          - matrix(oldest)
          - backend(array-api-strict)
          - backend(torch)
          - backend(jax)
          - backend(dask)
          - cuda-host
          - docs
          - downstream
          - package
          - benchmarks
        include:
          - { python: "3.12", session: matrix(no-jit) }
          - { python: "3.13", session: matrix(newest) }
          - { python: "3.14", session: matrix(3.14) }
          - { python: "3.14t", session: matrix(free-threaded) }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install nox uv
      - run: nox -s "${{ matrix.session }}"
