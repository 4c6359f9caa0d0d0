# METADATA
# description: >-
#   Access control for the OPA server in compose.yaml. Anyone who can write to OPA decides what
#   agents may do, and any user of the machine can reach a container's address.
package system.authz

default allow := false

allow if {
	input.method == "GET"
	input.path == ["health"]
}

# Compare digests, so that the comparison's timing does not leak the token.
allow if crypto.sha256(input.identity) == crypto.sha256(opa.runtime().env.GATEWAY_TOKEN)
