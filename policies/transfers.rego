# METADATA
# description: Steps 1 and 2 for each file of an upload or a download, in one query.
package callgate.transfers

import data.callgate.objections

# METADATA
# description: For each of `input.calls`, in order, what objects to it. `input.shared` is the rest of its question.
# entrypoint: true
grounds := [found |
	some call in input.calls
	question := object.union(input.shared, {"call": call})

	# regal ignore:with-outside-test-context,comprehension-term-assignment
	found := objections.grounds with input as question
]
