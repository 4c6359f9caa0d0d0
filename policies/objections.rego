# METADATA
# description: Steps 1 and 2. Whatever denies a call, or makes it ask whoever would allow it.
package callgate.objections

import data.callgate.cover
import data.callgate.guards
import data.callgate.operator
import data.callgate.rules

# METADATA
# description: Every objection to the call.
# scope: document
grounds contains {"verdict": input.hook.verdict, "stage": "hooks", "reason": input.hook.reason} if {
	input.hook.verdict in {"deny", "ask"}
}

grounds contains ground if {
	some ground in _of_settings
	not _already_answered(ground)
}

# A hook's rewrite must not hide what was sent from the rules.
grounds contains object.union(ground, {"original": true}) if {
	original := input.original
	before := _of_settings with input.call as original # regal ignore:with-outside-test-context
	some ground in before
}

grounds contains ground if some ground in guards.grounds

grounds contains {"verdict": "deny", "stage": "mode", "part": position, "reason": _plan_only_reads} if {
	rules.mode == "plan"
	some position, part in input.call.parts
	not part.kind in {"inner", "fetch", "connect", "plan_exit"}
	not cover.changes_nothing(part)
}

grounds contains {"verdict": "ask", "stage": "confirmation", "part": position, "reason": reason} if {
	some position, part in input.call.parts
	reason := _needs_a_person[part.kind]
}

_plan_only_reads := "plan mode allows only reading; present your plan with ExitPlanMode first"

_needs_a_person := {
	"plan_exit": "a person must approve the plan",
	"network_request": "only a person can open a host",
}

# A connection cannot wait for a person. Their yes to RequestNetwork is its answer.
_already_answered(ground) if {
	ground.verdict == "ask"
	input.call.tool == "Network"
	rules.opened(input.call.parts[0].host)
}

_of_settings contains _cite(hit, effect, sprintf("%s%s", [_action(hit), phrase])) if {
	some effect, phrase in {"deny": "denied by", "ask": "held for approval by"}
	count(rules.settings[effect]) > 0
	some hit in rules.hits(effect)
}

_of_settings contains _cite(hit, "ask", "needs approval, since a variable in it could make it match") if {
	some effect in ["deny", "ask"]
	rules.settings[effect].command
	some hit in rules.possible_hits(effect)
}

_of_settings contains _cite({"id": id, "part": position}, "ask", _unreadable) if {
	some position, part in input.call.parts
	part.kind == "opaque"
	id := rules.settings.first_command_restriction
}

_of_settings contains ground if {
	input.call.operator
	some ground in operator.objections
}

_unreadable := "write the commands out plainly, or wait for approval: this text cannot be checked against"

_action(hit) := sprintf("%s %s is ", [guards.verbs[hit.access], hit.path]) if {
	hit.path
} else := ""

_cite(hit, verdict, phrase) := object.union_n([
	hit,
	cited,
	{"verdict": verdict, "stage": "settings", "reason": sprintf("%s %s in %s", [phrase, cited.rule, cited.source])},
]) if {
	cited := rules.settings.cited[hit.id]
}
