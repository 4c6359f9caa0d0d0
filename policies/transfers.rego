# METADATA
# description: Checks every file of an upload or a download in one query.
package callgate.transfers

import data.callgate.allowances
import data.callgate.objections

# METADATA
# description: |
#   The deny and ask findings for each of `input.calls`, in order. `input.shared` holds the input
#   fields that all the calls have in common.
# entrypoint: true
findings := [found |
	some call in input.calls
	question := object.union(input.shared, {"call": call})

	# regal ignore:with-outside-test-context,comprehension-term-assignment
	found := _findings with input as question
]

_findings contains finding if some finding in objections.findings

_findings contains object.union(finding, {"reason": _cannot_wait}) if {
	input.call.needs_allow
	some finding in allowances.findings
	finding.verdict == "ask"
}

_cannot_wait := "a Write of it would need approval; allow it with an Edit rule or acceptEdits mode, or upload as admin"
