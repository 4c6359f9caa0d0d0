# METADATA
# description: What stops each file of an upload or a download, in one query.
package callgate.transfers

import data.callgate.cover
import data.callgate.objections

# METADATA
# description: For each of `input.calls`, in order, what objects to it. `input.shared` is the rest of its question.
# entrypoint: true
grounds := [found |
	some call in input.calls
	question := object.union(input.shared, {"call": call})

	# regal ignore:with-outside-test-context,comprehension-term-assignment
	found := _grounds with input as question
]

_grounds contains ground if some ground in objections.grounds

_grounds contains object.union(ground, {"reason": _cannot_wait}) if {
	input.call.needs_cover
	some ground in cover.grounds
	ground.verdict == "ask"
}

_cannot_wait := "a Write of it would need approval; allow it with an Edit rule or acceptEdits mode, or upload as admin"
