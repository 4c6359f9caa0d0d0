"""Rego's answer, put into words. Every verdict here is Rego's own."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gateway.core.decisions import Decision, Part, Stage, StageResult, Verdict
from gateway.core.text import shorten, visible
from gateway.core.values import JsonObject
from gateway.policy.analysis import Outline

_REASONS_SHOWN = 4
_PARTS_SHOWN = 100
_TEXT_SHOWN = 200
_REASON_SHOWN = 2000
_NOBODY_IS_ASKED = "; nobody is asked in dontAsk mode, so it is denied"
_SEVERITY = {"deny": 0, "ask": 1, "allow": 2}


@dataclass(frozen=True, slots=True)
class Ruling:
    decision: Decision
    # Which of the four steps settled it: 1 denies, 2 must ask, 3 allows, 4 found no cover.
    step: int
    confine_to_reading: bool
    # The positions of the parts that nothing covers.
    uncovered: Sequence[int]
    # The paths that rules objected to.
    decisive_paths: frozenset[str]


def read_ruling(answer: JsonObject, outlines: Sequence[Outline], revision: str) -> Ruling:
    """`outlines` holds the call, and then the call as it was before a hook rewrote it."""
    outcome = answer["outcome"]
    stage, step = Stage(outcome["stage"]), outcome["step"]
    grounds = sorted((*answer["objections"], *answer["cover"]), key=_weight)
    considered = sorted(answer["objections" if step <= 2 else "cover"], key=_weight)
    settling = [ground for ground in considered if ground["verdict"] == outcome["from"]]
    unasked = outcome["from"] != outcome["verdict"]
    reason = _reasons(settling, outlines) + (_NOBODY_IS_ASKED if unasked else "")
    decision = Decision(
        verdict=outcome["verdict"],
        stage=stage,
        reason=reason,
        policy_revision=revision,
        trace=tuple(
            _stage_result(each, answer["trace"][each], reason if each is stage else None, grounds)
            for each in Stage
        ),
        parts=_parts(grounds, outlines[0], "deny" if unasked else None),
        grant_ids=tuple(dict.fromkeys(each["grant"] for each in settling if "grant" in each)),
    )
    return Ruling(
        decision,
        step,
        outcome.get("confine", False),
        [ground["part"] for ground in settling] if step == 4 else (),
        frozenset(ground["path"] for ground in grounds if "path" in ground),
    )


def weightiest_reason(grounds: Sequence[JsonObject]) -> str | None:
    return _plain(min(grounds, key=_weight)["reason"]) if grounds else None


def _weight(ground: JsonObject) -> tuple[int, int, int, str]:
    by_stage = list(Stage).index(ground["stage"])
    return _SEVERITY[ground["verdict"]], by_stage, ground.get("part", -1), ground.get("id", "~")


def _stage_result(
    stage: Stage, verdict: Verdict, reason: str | None, grounds: Sequence[JsonObject]
) -> StageResult:
    own = (each for each in grounds if (each["stage"], each["verdict"]) == (stage, verdict))
    reason = reason or next((_plain(each["reason"]) for each in own), None)
    return StageResult(stage=stage, verdict=verdict, reason=reason)


def _reasons(grounds: Iterable[JsonObject], outlines: Sequence[Outline]) -> str:
    # One rule may reach a part by several ways, such as its name and its path.
    distinct: dict[object, JsonObject] = {}
    for each in grounds:
        key = each["reason"] if each["verdict"] == "allow" else each.get("id", each["reason"])
        distinct.setdefault((key, each["stage"] == "confirmation" and _asker(each)), each)
    chosen = list(distinct.values())
    sentences = [_sentence(ground, outlines) for ground in chosen[:_REASONS_SHOWN]]
    more = len(chosen) - len(sentences)
    return "; ".join([*sentences, f"and {more} more"] if more else sentences)


def _asker(ground: JsonObject) -> int | None:
    return ground.get("part") if ground["verdict"] == "ask" else None


def _sentence(ground: JsonObject, outlines: Sequence[Outline]) -> str:
    reason = _plain(ground["reason"])
    before_rewrite = ground.get("original", False)
    if "part" in ground and ground["verdict"] != "allow":
        part = outlines[before_rewrite].parts[ground["part"]]
        text = visible(_whole_words(part.text))
        reason = f"{reason} ({text})" if part.kind == "opaque" else f"`{text}`: {reason}"
    return f"{reason}, before a hook rewrote it" if before_rewrite else reason


def _whole_words(text: str) -> str:
    """Reasons are recorded and sent out, and half of a token would not be redacted as one."""
    return text if len(text) <= _TEXT_SHOWN else re.sub(r"\S*\Z", "", text[:_TEXT_SHOWN]) + "…"


def _plain(reason: str) -> str:
    return visible(shorten(reason, _REASON_SHOWN), keep="\n")


def _parts(
    grounds: Iterable[JsonObject], outline: Outline, unanswered: Verdict | None
) -> tuple[Part, ...]:
    """Each part with its weightiest ground. Past the limit, allowed parts are the ones left out."""
    weightiest: dict[int, JsonObject] = {}
    for ground in grounds:
        if "part" in ground and not ground.get("original") and len(weightiest) < _PARTS_SHOWN:
            weightiest.setdefault(ground["part"], ground)
    return tuple(
        Part(
            text=shorten(outline.parts[position].text, _TEXT_SHOWN),
            verdict=unanswered if unanswered and ground["verdict"] == "ask" else ground["verdict"],
            reason=_plain(ground["reason"]),
            rule=ground.get("rule"),
            source=ground.get("source"),
        )
        for position, ground in sorted(weightiest.items())
    )
