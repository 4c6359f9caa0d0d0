# Principals are the names given to `callgate token create`.
teams:
  builders:
    principals: [ci-agent]
    programs: [make, pytest, ruff]
  writers:
    principals: [docs-agent]
    folder: /workspace/docs/
