# METADATA
# description: >-
#   Who may use the OPA that the gateway starts. Its policies are fixed for the life of the process,
#   so even the gateway's token cannot change them. Never sent to a remote OPA server.
package system.authz

default allow := false

allow if {
	crypto.sha256(input.identity) == data.system.token_sha256
	_permitted
}

_permitted if {
	input.method == "POST"
	input.path == ["v1", "data", "callgate_engine", "answer"]
}

_permitted if {
	input.method in {"PUT", "DELETE"}
	["v1", "data", "callgate_documents", _] = input.path
}

_permitted if {
	input.method == "GET"
	input.path == ["health"]
}
