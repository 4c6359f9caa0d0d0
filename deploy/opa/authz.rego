# METADATA
# description: >-
#   Who may use the OPA of compose.yaml. Whoever can write to it decides what agents may do, and any
#   user of the machine can reach a container's address.
package system.authz

default allow := false

allow if {
	input.method == "GET"
	input.path == ["health"]
}

# Digests, so that the time a comparison takes tells nothing of the token.
allow if crypto.sha256(input.identity) == crypto.sha256(opa.runtime().env.GATEWAY_TOKEN)
