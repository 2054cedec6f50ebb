# The tools come from the `dev` extra, so a commit meets the same checks as CI.
repos:
  - repo: local
    hooks:
      - { id: ruff-check, name: ruff check, entry: ruff check --fix, language: system, types_or: [python, jupyter] }
      - { id: ruff-format, name: ruff format, entry: ruff format, language: system, types_or: [python, jupyter] }
      - { id: mypy, name: mypy, entry: mypy, language: system, types: [python], pass_filenames: false }
      - { id: imports, name: import-linter, entry: lint-imports, language: system, types: [python], pass_filenames: false }
