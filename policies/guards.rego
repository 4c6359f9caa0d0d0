# METADATA
# description: |
#   Protects the paths that no allow rule, hook or mode can make accessible. `protected.py` and
#   `secret_files.py` compile the regexes.
package callgate.guards

import data.callgate.rules

# METADATA
# description: How a reason names each kind of access.
verbs := {"read": "reading", "write": "writing", "remove": "removing"}

# METADATA
# description: The deny and ask findings for the paths that the call names.
# scope: document
findings contains {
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
	rules.guarded(rules.settings.guards[guard], path, name)
	consequence := _consequences[guard]
}

findings contains {
	"verdict": "deny",
	"stage": "settings",
	"part": position,
	"path": path.real,
	"rule": secrets.rule,
	"source": "Callgate's defaults",
	"reason": sprintf("%s %s is denied by %s; %s", [verbs[path.access], name, secrets.rule, _how_to_reopen]),
} if {
	some position, part in input.call.parts
	some path in part.paths
	some secrets in rules.settings.secrets
	some name in path.names
	rules.guarded(secrets.regex, path, name)
	not input.call.fixtures[name]
	every spared in secrets.spared {
		not regex.match(spared, name)
	}
}

_how_to_reopen := "if it holds no secret, the user can add it to git, or list it as Read(!path) under permissions.deny"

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
