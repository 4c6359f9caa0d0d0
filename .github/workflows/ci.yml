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
          python-version: "3.11" # The oldest supported.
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

  newest-python-as-an-ordinary-user:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.x"
          check-latest: true
      - name: Install Debian's signing keys
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --yes debian-archive-keyring
      - name: Lint and test
        # The runner's user is in the docker group.
        run: ./scripts/test
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}

  macos:
    # It has no container engine, so it runs only the tests that need none.
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: "3.13"
      - name: Make a disk that minds case
        # In these tests a sandbox's files are in the temporary folder. The tests of disks that
        # ignore case make their own.
        run: |
          hdiutil create -size 8g -type SPARSE -fs "Case-sensitive APFS" -volname tests "$RUNNER_TEMP/tests"
          hdiutil attach -nobrowse "$RUNNER_TEMP/tests.sparseimage"
      - name: Test
        run: ./scripts/test --fast
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
          TMPDIR: /Volumes/tests
