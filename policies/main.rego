# METADATA
# description: |
#   The four steps. `input.call` holds a call's facts, `input.rules` names the document with the
#   session's settings, and `input.hook` says what its PreToolUse hooks answered.
#
#   Every opinion is a ground: an object with a `verdict`, the `stage` that gave it and a `reason`,
#   and with the position of the `part` that it is about, if it is about one.
package callgate.main

import data.callgate.cover
import data.callgate.objections
import data.callgate.rules

# METADATA
# entrypoint: true
decision := object.union(_outcome, {
	"grounds": objections.grounds | cover.grounds,
	"trace": _trace,
})

# METADATA
# description: The tools in `input.tools` that a rule denies wholly.
# entrypoint: true
withheld_tools contains tool if {
	some tool, names in input.tools
	some name in names
	count(rules.matching(rules.settings.deny.tool, name)) > 0
}

# METADATA
# description: The deny rules that reach the call or might, which is how a hook's `if` is read.
# entrypoint: true
matching_rules contains rules.settings.cited[hit.id].rule if {
	some hit in (rules.hits("deny") | rules.possible_hits("deny"))
}

matching_rules contains rules.settings.cited[id].rule if {
	some part in input.call.parts
	part.kind == "opaque"
	some id, cited in rules.settings.cited
	startswith(cited.rule, "Bash(")
}

_outcome := _settled("deny", 1, _denials) if {
	count(_denials) > 0
} else := _asked(2, _asks) if {
	count(_asks) > 0
} else := _settled("allow", 3, {_hook_allows}) if {
	input.hook.verdict == "allow"
} else := _allowed if {
	count(_uncovered) == 0
} else := _asked(4, _uncovered)

_denials := {ground | some ground in objections.grounds; ground.verdict == "deny"}

_asks := {ground | some ground in objections.grounds; ground.verdict == "ask"}

_uncovered := {ground | some ground in cover.grounds; ground.verdict != "allow"}

_hook_allows := {"verdict": "allow", "stage": "hooks", "reason": input.hook.reason}

_settled(verdict, step, grounds) := {
	"verdict": verdict,
	"step": step,
	"stage": [stage | some stage in _stages; some ground in grounds; ground.stage == stage][0],
	"settling": grounds,
	"confine": rules.mode == "plan",
}

_asked(step, grounds) := {
	"verdict": "deny",
	"step": step,
	"stage": "mode",
	"settling": grounds,
	"unanswered": "deny",
	"remark": "nobody is asked in dontAsk mode, so it is denied",
} if {
	rules.mode == "dontAsk"
	input.call.tool != "Network"
} else := _settled("ask", step, grounds)

_allowed := {
	"verdict": "allow",
	"step": 3,
	"stage": _allowing_stage,
	"settling": cover.grounds,
	"confine": cover.only_for_reading,
} if {
	count(cover.grounds) > 0
}

# The last stage that was needed. `| tail` does not take the credit from the rule for `pytest`.
_allowing_stage := "confirmation" if {
	"grant" in cover.bases
} else := "settings" if {
	"settings" in cover.bases
	not "mode" in cover.bases
} else := "mode"

_stages := ["hooks", "settings", "mode", "confirmation"]

_trace := {
	"hooks": input.hook.verdict,
	"settings": _opinion("settings", {"hooks"}),
	"mode": _opinion("mode", {"hooks", "settings"}),
	"confirmation": _confirmation,
}

_opinion(stage, earlier) := _outcome.verdict if {
	_outcome.stage == stage
} else := "skipped" if {
	_outcome.verdict == "deny"
	_outcome.stage in earlier
} else := "ask" if {
	some ground in _asks
	ground.stage == stage
} else := "pass"

_confirmation := _outcome.verdict if {
	_outcome.stage == "confirmation"
} else := "ask" if {
	_outcome.verdict == "ask"
} else := "skipped"
