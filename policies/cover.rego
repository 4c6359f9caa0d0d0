# METADATA
# description: Steps 3 and 4. What covers each part of a call; a part that nothing covers asks.
package callgate.cover

import data.callgate.operator
import data.callgate.rules
import data.callgate.shell

# METADATA
# description: One ground for each part. Its `basis` says what sort of thing covers it.
grounds contains object.union(_cover(position, part), {"part": position}) if {
	some position, part in input.call.parts
	part.kind != "inner"
}

# METADATA
# description: The bases that the call relies on.
bases contains ground.basis if some ground in grounds

# METADATA
# description: Being read-only is what allows the call, so the sandbox should hold it to that.
default only_for_reading := false

only_for_reading if {
	input.call.tool == "Bash"
	rules.mode == "plan"
}

only_for_reading if {
	input.call.tool == "Bash"
	"reading" in bases
	every ground in grounds {
		_reads_only(ground)
	}
}

# METADATA
# description: The part leaves the workspace as it is.
# scope: document
changes_nothing(part) if part.kind in {"read", "harmless"}

changes_nothing(part) if {
	part.kind == "command"
	not part.writes_unknown
	shell.read_only(part)
}

changes_nothing(part) if _is_scratch(part)

_reads_only(ground) if ground.basis == "reading"

_reads_only(ground) if {
	ground.basis != "reading"
	changes_nothing(input.call.parts[ground.part])
}

_cover(position, part) := _allowed("settings", "settings", ground) if {
	ground := _by_rule(rules.settings, part)
} else := _allowed("settings", "settings", ground) if {
	input.call.operator
	_fit_for_rego(part)
	ground := operator.allows(position)
} else := _allowed("confirmation", "grant", {"reason": "a person opened this host for the session"}) if {
	part.kind in {"connect", "fetch"}
	rules.opened(part.host)
} else := _allowed("mode", "mode", {"reason": _mode_covers_all}) if {
	_mode_covers_all
} else := _allowed("mode", "scratch", {"reason": "output may go to /tmp"}) if {
	_is_scratch(part)
} else := _allowed("mode", "reading", {"reason": "it only reads"}) if {
	changes_nothing(part)
} else := _allowed("mode", "mode", {"reason": "acceptEdits mode allows edits in the workspace"}) if {
	rules.mode == "acceptEdits"
	_edits_workspace(part)
} else := _allowed("confirmation", "grant", ground) if {
	ground := _by_rule(data.callgate_documents[input.grants], part)
} else := {"verdict": "ask", "stage": "confirmation", "basis": "none", "reason": _lacking(part)}

_allowed(stage, basis, ground) := object.union(ground, {"verdict": "allow", "stage": stage, "basis": basis})

_by_rule(document, part) := object.union(cited, {"reason": sprintf("allowed by %s in %s", [cited.rule, cited.source])}) if {
	count(document.allow) > 0
	cited := document.cited[_allowing(document.allow, part)]
}

# The id of the first rule that allows the part. The minimum of an empty set is undefined.
_allowing(list, part) := id if {
	part.kind == "command"
	id := min(shell.allowed_by(list.command, part))
} else := id if {
	id := min({id | index := list.tool; some name in input.call.names.allow; some id in rules.matching(index, name)})
} else := id if {
	part.kind == "fetch"
	id := min(rules.matching(list.host, part.host))
} else := id if {
	part.kind == "connect"
	id := min(rules.matching(list.proxy, part.host))
} else := id if {
	part.kind in {"read", "edit", "redirect"}
	id := _allowing_paths(list, part.paths)
}

# A symlink is allowed only if both its name and its target are.
_allowing_paths(list, paths) := min(found[0]) if {
	found := [ids |
		some path in paths
		some name in path.names
		ids := {id | some subject in path.indexes; some id in rules.matching(list[subject], name)}
	]
	not set() in found
}

# The operator's input shows neither what opaque text runs nor a variable such as LD_PRELOAD.
_fit_for_rego(part) if not part.kind in {"opaque", "command"}

_fit_for_rego(part) if {
	part.kind == "command"
	count(part.facts.exports) == 0
}

_mode_covers_all := "bypassPermissions mode allows it" if {
	rules.mode == "bypassPermissions"
	input.call.tool != "Network"
} else := "autoAllowBashIfSandboxed allows any command" if {
	rules.settings.auto_allow_bash
	input.call.tool == "Bash"
	rules.mode != "plan"
}

_is_scratch(part) if {
	part.kind == "redirect"
	_writes_only_in(part, `(?s)^/tmp/.|^/dev/null$`)
}

_edits_workspace(part) if {
	part.kind in {"edit", "redirect"}
	_writes_only_in(part, rules.settings.guards.editable)
}

_edits_workspace(part) if {
	part.kind == "command"
	shell.edits_files(part)
	_writes_only_in(part, rules.settings.guards.editable)
}

_writes_only_in(part, pattern) if {
	not part.writes_unknown
	written := {name | some path in part.paths; path.access != "read"; some name in path.names}
	every name in written {
		regex.match(pattern, name)
	}
}

_lacking(part) := "no rule allows this host; RequestNetwork asks a person to open it" if {
	part.kind == "connect"
} else := "shell text that cannot be read with certainty needs approval; write the commands out plainly" if {
	part.kind == "opaque"
} else := sprintf("no rule allows this, and %s mode does not cover it, so it needs approval", [rules.mode])
