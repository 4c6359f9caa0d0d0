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
# description: The ids of the entries in an index that match the text.
matching(index, text) := {entry.id |
	some entries in _candidates(index, text)
	some entry in entries
	regex.match(entry.regex, text)
	not _carved_out(entry, text)
}

# METADATA
# description: Where the `deny` or the `ask` rules reach the call, by any of its spellings.
hits(effect) := union({_by_name(effect), _by_command(effect), _by_path(effect), _by_host(effect)})

# METADATA
# description: The rules that an argument known only at run time could complete.
possible_hits(effect) := {{"id": id, "part": position} |
	index := settings[effect].command
	some position, part in input.call.parts
	part.facts
	some id in shell.completed_by(index, part)
}

# METADATA
# description: A person has opened this `host:port` for the session.
opened(host) if host in input.opened_hosts

opened(host) if regex.replace(host, `[0-9]+$`, "") in input.opened_hosts

_candidates(index, text) := array.flatten([
	[entries | some word in regex.split(`[^A-Za-z0-9]+`, text); entries := index.by_word[word]],
	[entries | entries := index.always],
	[entries |
		regex.match(index.any_piece, text)
		some piece, entries in index.by_piece
		contains(text, piece)
	],
])

# As in gitignore, a `!` rule reopens nothing inside a folder that stays blocked.
_carved_out(entry, path) if {
	regex.match(entry.except, path)
	not _blocked(entry, regex.replace(path, `/[^/]*$`, ""))
}

_blocked(entry, folder) if {
	regex.match(entry.regex, folder)
	not regex.match(entry.except, folder)
}

_by_name(effect) := {{"id": id, "part": position} |
	index := settings[effect].tool
	some name in input.call.names[effect]
	some id in matching(index, name)
	some position, _ in input.call.parts
}

_by_command(effect) := {{"id": id, "part": position} |
	index := settings[effect].command
	some position, part in input.call.parts
	part.facts
	some id in shell.matched_by(index, part)
}

_by_path(effect) := {{"id": id, "part": position, "access": path.access, "path": path.names[count(path.names) - 1]} |
	list := settings[effect]
	some position, part in input.call.parts
	some path in part.paths
	some subject in path.indexes
	index := list[subject]
	some name in path.names
	some id in matching(index, name)
}

_by_host(effect) := {{"id": id, "part": position} |
	index := settings[effect].host
	some position, part in input.call.parts
	some id in matching(index, part.host)
}
