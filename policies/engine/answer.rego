# METADATA
# description: |
#   Wraps every query. One transaction returns the result, the policy revision that produced it and
#   any missing documents, so a partly loaded server cannot be mistaken for one with no deny rules.
package callgate_engine

answer["revision"] := data.callgate_loaded.revision

answer["missing"] := _missing

answer["result"] := _result if {
	data.callgate_loaded.revision
	count(_missing) == 0
}

_missing contains id if {
	some id in input.documents
	not data.callgate_documents[id]
}

_result := result if {
	[name] := input.rule
	asked := input.input
	result := data.callgate[name] with input as asked
}

_result := result if {
	[outer, name] := input.rule
	asked := input.input
	result := data.callgate[outer][name] with input as asked
}

_result := result if {
	[outer, inner, name] := input.rule
	asked := input.input
	result := data.callgate[outer][inner][name] with input as asked
}
