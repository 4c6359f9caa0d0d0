"""How often an agent at work has to wait for a person."""

from benchmarks.client import WrongResult, expect
from benchmarks.friction import (
    c_project,
    c_session,
    python_project,
    python_session,
    shell_project,
    shell_session,
)
from benchmarks.friction.player import Player
from benchmarks.projects import git, small_repository
from gateway.cli.presets import Preset, preset_settings
from tests.sandboxes.egress.servers import Server, Site

_SESSIONS = {
    "Python": (python_project.FILES, python_session.STEPS),
    "C": (c_project.FILES, c_session.STEPS),
    "shell": (shell_project.FILES, shell_session.STEPS),
}
_HOST = "index.test"
_CONFIG = f'[egress]\nupstream_proxy = ""\nhosts = {{ "{_HOST}" = "127.0.0.1" }}'
_BARE, _STANDARD = "no settings", "standard"


def friction(bench, result):
    """The prompts of three scripted working sessions, with no settings and under `standard`."""
    index = bench.enter_context(Server(Site))
    setups = {
        _BARE: {"sandbox": {"network": {"allowedDomains": [_HOST]}}},
        _STANDARD: preset_settings(Preset.STANDARD, [_HOST]),
    }
    if not bench.quick:
        setups |= {f"{name}, trials off": _without_trials(each) for name, each in setups.items()}
    played, trees = {name: [] for name in setups}, {}
    for project, (files, steps) in _SESSIONS.items():
        result.figures[f"{project}: calls"] = len(steps)
        for name, settings in setups.items():
            calls, tree = _play(bench, index, settings, files, steps)
            result.figures[f"{project}, {name}: prompts"] = _prompts(calls)
            played[name] += calls
            trees.setdefault(project, set()).add(tree)
    _report(result, played)
    # However its calls were judged, a session must end with the same work.
    expect({project: len(found) for project, found in trees.items()}, dict.fromkeys(_SESSIONS, 1))


def _without_trials(settings):
    return settings | {"sandbox": settings["sandbox"] | {"trials": False}}


def _play(bench, index, settings, files, steps):
    """What each call did, and the id of the tree that the session committed."""
    pip = {"PIP_INDEX_URL": index.url(_HOST, "/simple"), "PIP_TRUSTED_HOST": _HOST}
    gateway = bench.prepare(settings=settings | {"env": pip}, config=_CONFIG)
    small_repository(gateway.workspace, files)
    player = Player(gateway.start(), index)
    calls = [player.play(step) for step in steps]
    gateway.close()
    return calls, git(gateway.workspace, "rev-parse", "HEAD^{tree}")


def _prompts(calls):
    return sum(len(call.prompts) for call in calls)


def _report(result, played):
    for name, calls in played.items():
        result.figures[f"all, {name}: prompts"] = _prompts(calls)
        result.figures[f"all, {name}: needless prompts"] = _prompts(c for c in calls if c.needless)
    needless = [call for call in played[_BARE] if call.needless]
    prompting = [call for call in played[_STANDARD] if call.prompts]
    for label, calls in ((f"{_BARE}, needless", needless), (_STANDARD, prompting)):
        result.notes += [f"{label}: {call.step}: {'; '.join(call.prompts)}" for call in calls]
    result.hold(f"{_BARE}: needless prompts", _prompts(needless), "at most", 0)
    share = 100 * len(prompting) / len(played[_STANDARD])
    result.hold(f"{_STANDARD}: calls that prompt, %", share, "under", 3)
    faults = [
        f"{name}: {call.step} {fault}"
        for name, calls in played.items()
        for call in calls
        for fault in call.faults
    ]
    if faults:
        raise WrongResult("\n".join(faults))
