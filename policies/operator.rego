# METADATA
# description: Consults the operator's `callgate.custom`, which sees only the published input.
package callgate.operator

# METADATA
# description: The findings of the operator's `deny` and `ask` rules for the whole call.
objections contains finding if {
	some view in input.call.operator.whole
	some effect, reasons in _restrictions with input as view # regal ignore:with-outside-test-context
	some finding in _findings(effect, reasons)
}

# METADATA
# description: |
#   The `objections` for each of `input.calls`. This is the only query made of a workspace's own
#   Rego.
# entrypoint: true
objections_to_each := [found |
	some facts in input.calls

	# regal ignore:with-outside-test-context,comprehension-term-assignment
	found := objections with input as {"call": {"operator": facts}}
]

# METADATA
# description: The finding, if the operator's `allow` rule allows the part at this position.
allows(position) := finding if {
	view := object.union(input.call.operator.whole[0], input.call.operator.narrowed[position])
	reasons := data.callgate.custom.allow with input as view # regal ignore:with-outside-test-context
	is_set(reasons)
	finding := _finding("allow", sprintf("allowed by the operator's policy: %v", [min(reasons)]))
}

_restrictions["deny"] := data.callgate.custom.deny

_restrictions["ask"] := data.callgate.custom.ask

_phrases := {"deny": "denied", "ask": "held for approval"}

_findings(effect, reasons) := {_finding(effect, text) |
	some reason in reasons
	text := sprintf("%s by the operator's policy: %v", [_phrases[effect], reason])
} if {
	is_set(reasons)
} else := {_finding("deny", sprintf("the operator's `%s` is not a set of reasons, so nothing can run", [effect]))}

_finding(verdict, reason) := {
	"verdict": verdict,
	"stage": "settings",
	"reason": reason,
	"rule": concat(".", ["callgate.custom", verdict]),
	"source": "the operator's Rego",
}
