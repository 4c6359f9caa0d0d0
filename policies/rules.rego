# METADATA
# description: Matches a call against the rules of its settings, as `rules/lists.py` files them.
package callgate.rules

import data.callgate.shell

# METADATA
# description: The session's settings, all layers joined.
settings := data.callgate_documents[input.rules]

# METADATA
# description: The session's mode. A layer that disables bypassPermissions binds open sessions too.
mode := "default" if {
	input.mode == "bypassPermissions"
	settings.disables_bypass
} else := input.mode

# METADATA
# description: |
#   The ids of the entries in an index that match the text. The index comes last because OPA
#   remembers calls by their arguments in order, and would compare a whole index on every one.
matching(text, index) := {entry.id |
	some entry in _candidates(text, index)
	regex.match(entry.regex, text)
	not _carved_out(text, entry)
}

# METADATA
# description: |
#   Where a deny or ask rule reaches the call, by any of its spellings. A hit is `possible` if it
#   depends on an argument that is known only at run time.
# scope: document
hits contains {"id": id, "effect": effect, "part": position} if {
	some effect in ["deny", "ask"]
	index := settings[effect].tool
	some name in input.call.names[effect]
	some id in matching(name, index)
	some position, _ in input.call.parts
}

hits contains {"id": id, "effect": effect, "part": position} if {
	input.call.tool == "Bash"
	some effect in ["deny", "ask"]
	index := settings[effect].command
	some position, part in input.call.parts
	part.facts
	some id in shell.matched_by(part, index)
}

hits contains {"id": id, "effect": effect, "part": position, "possible": true} if {
	input.call.tool == "Bash"
	some position, part in input.call.parts
	part.facts.shapes != []
	some effect in ["deny", "ask"]
	some id in shell.completed_by(part, settings[effect].command)
}

hits contains {"id": id, "effect": effect, "part": position, "access": path.access, "path": path.real} if {
	some position, part in input.call.parts
	some path in part.paths
	some effect in ["deny", "ask"]
	some subject in path.indexes
	index := settings[effect][subject]
	some name in path.names
	some id in matching(name, index)
}

hits contains {"id": id, "effect": effect, "part": 0} if {
	host := input.call.parts[0].host
	some effect in ["deny", "ask"]
	some id in matching(host, settings[effect].host)
}

# METADATA
# description: A person has opened this `host:port` for the session.
# scope: document
opened(host) if host in input.opened_hosts

opened(host) if regex.replace(host, `[0-9]+$`, "") in input.opened_hosts

_candidates(text, index) := array.flatten([
	object.get(index, "always", []),
	[entry | some word in regex.split(`[^A-Za-z0-9]+`, text); some entry in index.by_word[word]],
	[entry |
		regex.match(index.any_piece, text)
		some piece, entries in index.by_piece
		contains(text, piece)
		some entry in entries
	],
])

# As in gitignore, a `!` rule reopens nothing inside a folder that stays blocked.
_carved_out(path, entry) if {
	regex.match(entry.except, path)
	names := split(path, "/")
	every depth, _ in names {
		not _blocked(concat("/", array.slice(names, 0, depth)), entry)
	}
}

_blocked(folder, entry) if {
	regex.match(entry.regex, folder)
	not regex.match(entry.except, folder)
}
