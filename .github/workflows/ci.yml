name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    # A virtual machine with Docker, not a container: tests bind-mount host folders into sandboxes.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.11" # The oldest supported, and the one that scripts/lock pins for.
      - name: Install Debian's signing keys
        # The tests build the sandbox image from Debian's packages, which Ubuntu cannot verify.
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --yes debian-archive-keyring
      - name: Lint and test
        # As root, for the Kubernetes tests' namespaces and cgroups. sudo resets PATH.
        run: sudo env PYTHON="$PYTHON" .ci/run
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
