# The quick checks of scripts/lint. They run the tools pinned in .venv, so they agree with CI.
# To enable: scripts/setup requirements-dev.txt && .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        language: system
        entry: .venv/bin/ruff check --fix --force-exclude
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        language: system
        entry: .venv/bin/ruff format --force-exclude
        types_or: [python, markdown]
        require_serial: true
      - id: imports
        name: import layers and dependencies
        language: system
        entry: scripts/lint layers dependencies
        files: (\.py|pyproject\.toml)$
        pass_filenames: false
      - id: rego
        name: Rego format, tests and style
        language: system
        entry: scripts/lint rego
        files: ^policies/
        pass_filenames: false
