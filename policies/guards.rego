# METADATA
# description: What no rule, hook or mode can open. `protected.py` compiles the regexes.
package callgate.guards

import data.callgate.rules

# METADATA
# description: How a reason names each kind of access.
verbs := {"read": "reading", "write": "writing", "remove": "removing"}

# METADATA
# description: The objections to the paths that the call names.
grounds contains {
	"verdict": consequence.verdict,
	"stage": "settings",
	"part": position,
	"path": path.real,
	"reason": sprintf("%s %s %s", [verbs[path.access], name, consequence.reason]),
} if {
	some position, part in input.call.parts
	some path in part.paths
	some guard in _guarded[path.access]
	some name in path.names
	regex.match(rules.settings.guards[guard], name)
	consequence := _consequences[guard]
}

_guarded := {
	"read": ["hidden"],
	"write": ["protected", "repository"],
	"remove": ["protected", "irreplaceable"],
}

_consequences := {
	"hidden": {"verdict": "deny", "reason": "is denied: the gateway keeps its own state there"},
	"protected": {
		"verdict": "deny",
		"reason": "is denied: it is a protected path, which steers the host or the gateway; ask the user to change it",
	},
	"repository": {"verdict": "ask", "reason": "could replace a repository, so it needs approval"},
	"irreplaceable": {
		"verdict": "ask",
		"reason": "would take the workspace, a repository or a protected path with it, so it needs approval",
	},
}
