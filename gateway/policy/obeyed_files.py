"""The built-in list of files from which the host's tools take commands to run unasked. No I/O.

Each glob matches at any depth and in any letter case, with all that is below it. Files that a
person runs on purpose, such as a Makefile, and instructions, such as AGENTS.md, are not listed.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from gateway.core.boundary import PROTECTED_PATHS
from gateway.core.path_pattern import folded
from gateway.policy.path_sets import either, pieces_of

_AGENTS = """
    .mcp.json .cursor .codex .gemini .qwen .opencode opencode.json opencode.jsonc .windsurf
    .continue .roo .kilocode .kiro .amazonq .factory .augment .amp .clinerules/hooks .github/hooks
    .aider.conf.yml crush.json .crush.json
"""
_EDITORS = """
    .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json *.code-workspace
    .devcontainer.json .devcontainer/devcontainer.json .devcontainer/*/devcontainer.json
    .idea/runConfigurations .idea/workspace.xml .idea/startup.xml .idea/watcherTasks.xml
    .idea/tools *.run.xml .zed/settings.json .zed/tasks.json .zed/debug.json
    .helix/config.toml .helix/languages.toml .nvim.lua .nvimrc .exrc .lvimrc .lazy.lua
    .dir-locals.el .dir-locals-2.el
"""
_SHELLS = """
    .envrc .autoenv.zsh .rvmrc mise.toml mise.*.toml .mise.toml .mise.*.toml .mise/config.toml
    mise/config.toml .gdbinit .lldbinit .Rprofile
"""
_VERSION_CONTROL = """
    .husky .huskyrc* .githooks .pre-commit-config.yaml .pre-commit-config.yml prek.toml
    lefthook.yml lefthook.yaml lefthook.toml lefthook.json lefthook.jsonc lefthook-local.*
    .lefthook* .lintstagedrc* lint-staged.config.* .simple-git-hooks.* .overcommit.yml
    .hg/hgrc .sl/config .jj/repo/config.toml
"""
# Only a link can supply these. An agent program would follow it, and show a hidden file to a model.
_LINKED_INSTRUCTIONS = """
    AGENTS.md/* AGENTS.override.md/* CLAUDE.md/* CLAUDE.local.md/* GEMINI.md/* SKILL.md/*
    .agents/skills/SKILL.md/*
"""
_GLOBS = f"{_AGENTS} {_EDITORS} {_SHELLS} {_VERSION_CONTROL} {_LINKED_INSTRUCTIONS}".split()

OBEYED = f"(?s)^.*/(?i:{either(_GLOBS)})(?:/.*)?$"
# The prose that agents keep beside their config.
INSTRUCTIONS = (
    r"(?s)^.*/\.(?:cursor|windsurf|continue|roo|kilocode|kiro|amazonq|augment)"
    r"/(?:rules[^/]*|steering|specs)/.*\.mdc?$"
)
# Every obeyed path contains one of these, in some letter case.
OBEYED_PIECES = pieces_of(_GLOBS)

_NESTED = [glob.casefold().split("/") for glob in (*_GLOBS, *PROTECTED_PATHS) if "/" in glob]


def reached_through(link: str) -> Iterator[str]:
    """The obeyed and protected paths that a link would supply, as one named `.vscode` does."""
    names = folded(link).split("/")
    for globs in _NESTED:
        for depth in range(1, min(len(globs), len(names))):
            if all(map(fnmatchcase, names[-depth:], globs)):
                yield "/".join((link, *globs[depth:]))
