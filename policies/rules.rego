# METADATA
# description: Matches a call against its settings' rules, which `rules/lists.py` has indexed.
package callgate.rules

import data.callgate.patterns
import data.callgate.shell

# METADATA
# description: The session's settings, with all layers merged.
settings := data.callgate_documents[input.rules]

# METADATA
# description: |
#   The session's mode. Disabling bypassPermissions also applies to sessions that are already open.
mode := "default" if {
	input.mode == "bypassPermissions"
	settings.disables_bypass
} else := input.mode

# METADATA
# description: The call is a Bash call, or a patch that was sent as one.
from_shell if "Bash" in input.call.names.allow

# METADATA
# description: |
#   The ids of the entries in an index that match the text. The index is the last argument because
#   OPA caches function calls by their arguments, in order, and would otherwise compare a whole
#   index on every call.
matching(text, index) := {entry.id |
	some entry in patterns.candidates(text, index)
	regex.match(entry.regex, text)
	not _carved_out(text, entry)
}

# METADATA
# description: |
#   One name of a path, and its composed Unicode form, in which people write rules. Where a disk
#   ignores case, also its folded form, in which each deny and ask rule has a twin.
forms(path, name) := {name, _composed(path, name), object.get(path, ["folded", name], lower(name))} if {
	settings.ignores_case
} else := {name, _composed(path, name)}

# METADATA
# description: A built-in regex ignores case by itself, but not ligatures or invisible characters.
guarded(regex_of_guard, path, name) if {
	some form in {name, object.get(path, ["folded", name], name)}
	regex.match(regex_of_guard, form)
}

# METADATA
# description: |
#   Each match of a deny or ask rule with any spelling of a part of the call. A hit is `possible` if
#   it depends on an argument that is known only at run time.
# scope: document
hits contains {"id": id, "effect": effect, "part": position} if {
	some effect in ["deny", "ask"]
	index := settings[effect].tool
	some name in input.call.names[effect]
	some id in matching(name, index)
	some position, _ in input.call.parts
}

hits contains {"id": id, "effect": effect, "part": position} if {
	from_shell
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
	some form in forms(path, name)
	some id in matching(form, index)
}

hits contains {"id": id, "effect": effect, "part": 0} if {
	host := input.call.parts[0].host
	some effect in ["deny", "ask"]
	some id in matching(host, settings[effect].host)
}

# The sandbox has several names, and a rule that restricts one must not be bypassed with another.
hits contains {"id": id, "effect": effect, "part": 0} if {
	some host in input.call.parts[0].own_sandbox
	some effect in ["deny", "ask"]
	some id in matching(host, settings[effect].host)
}

# METADATA
# description: A person has approved this `host:port` for the session.
# scope: document
opened(host) if host in input.opened_hosts

opened(host) if regex.replace(host, `[0-9]+$`, "") in input.opened_hosts

_composed(path, name) := object.get(path, ["composed", name], name)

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
