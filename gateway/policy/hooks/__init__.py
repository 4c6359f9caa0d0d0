"""Claude Code's hooks: the operator's own programs and services, consulted around each call."""

from gateway.policy.hooks.answers import HookOutcome
from gateway.policy.hooks.definitions import (
    Hook,
    ParsedHooks,
    parse_hooks,
    parse_workspace_hooks,
)
from gateway.policy.hooks.events import HookRunner, Hooks, MatchRules, open_hooks
from gateway.policy.hooks.programs import missing_programs

__all__ = [
    "Hook",
    "HookOutcome",
    "HookRunner",
    "Hooks",
    "MatchRules",
    "ParsedHooks",
    "missing_programs",
    "open_hooks",
    "parse_hooks",
    "parse_workspace_hooks",
]
