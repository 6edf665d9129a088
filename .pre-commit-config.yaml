# These are the tools that `scripts/setup.sh test` installs, so they agree with .ci/run.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: lint-imports
        name: imports point down
        entry: .venv/bin/lint-imports
        language: system
        files: ^lfr/
        pass_filenames: false
