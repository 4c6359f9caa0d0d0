# METADATA
# description: |
#   Part of the mode stage: decides whether a call that asks is tried first. It is if it asks only
#   because nothing allows it, or because its text is opaque.
package callgate.trials

import data.callgate.objections
import data.callgate.rules

# METADATA
# description: |
#   Undefined unless the call is tried. `alone` means that its changes will need approval, so that no
#   background job may see them first.
terms := {"alone": _alone, "reason": _reasons[_alone]} if {
	input.call.tool == "Bash"
	input.can_try
	not input.call.needs_full_run
	rules.settings.trials
	rules.mode in {"default", "acceptEdits"}
	every finding in objections.findings {
		finding.opaque
	}
}

default _alone := true

_alone := false if {
	input.staged
} else := false if {
	rules.mode == "acceptEdits"
	not input.call.opaque
}

_reasons := {
	true: "it gets a trial with no network, and asks only if it changes files or needs more",
	false: "it gets a trial with no network, and asks only if it needs more",
}
