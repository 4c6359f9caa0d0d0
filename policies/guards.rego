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
	"verdict": guard.verdict,
	"stage": "settings",
	"part": position,
	"path": path.names[count(path.names) - 1],
	"reason": sprintf("%s %s %s", [verbs[path.access], name, guard.reason]),
} if {
	some position, part in input.call.parts
	some path in part.paths
	some guard in _guards[path.access]
	some name in path.names
	regex.match(rules.settings.guards[guard.paths], name)
}

_guards := {
	"read": [{"paths": "hidden", "verdict": "deny", "reason": "is denied: the gateway keeps its own state there"}],
	"write": [_protected, {"paths": "repository", "verdict": "ask", "reason": "could replace a repository, so it needs approval"}],
	"remove": [_protected, {
		"paths": "irreplaceable",
		"verdict": "ask",
		"reason": "would take the workspace, a repository or a protected path with it, so it needs approval",
	}],
}

_protected := {
	"paths": "protected",
	"verdict": "deny",
	"reason": "is denied: it is a protected path, which steers the host or the gateway; ask the user to change it",
}
