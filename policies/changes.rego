# METADATA
# description: |
#   Finds what denies a change set, or makes it wait for a person in every mode. No allow rule is
#   needed. `input.paths` has the changed paths that something here could object to, which
#   `change_facts.py` picks with the same regexes.
package callgate.changes

import data.callgate.rules

# METADATA
# description: |
#   A finding about a path has its position in `path`, and a reason that follows its name. An ask
#   has `answered_as` if approving a call that named the path has answered it.
# entrypoint: true
findings contains finding if {
	some finding in _found
	not _put_off(finding)
}

# A staged session's changes are reviewed when they are applied. A protected path cannot wait for
# that, since the session's own hooks would run from it.
_put_off(finding) if {
	input.staged == true
	finding.verdict == "ask"
	finding.reason != _checked_out
}

_found contains {"verdict": "deny", "stage": "mode", "reason": _plan_changes_nothing} if input.mode == "plan"

_found contains {"verdict": "ask", "stage": "mode", "reason": _only_tried} if {
	input.trial.granted == false
	not _trial_lands
}

_found contains _finding("ask", "these changes are too large to undo, so they need approval") if {
	input.undoable == false
}

_found contains _finding("ask", concern) if some concern in input.concerns

_found contains object.union(finding, {"path": position}) if {
	some position, path in input.paths
	some finding in (_of_rules(path) | _of_guards(path))
}

# The mode may have narrowed while the trial ran.
_trial_lands if {
	input.trial.alone == false
	rules.mode in {"acceptEdits", "bypassPermissions"}
}

_only_tried := "no rule allows this command, so the changes from its trial need approval"

_checked_out := "needs approval: it is a protected path, changed to match what git checked out"

_plan_changes_nothing := "plan mode allows no changes; present your plan with ExitPlanMode first"

_of_rules(path) := {object.union_n([cited, _finding(effect, reason), {"answered_as": id}]) |
	some effect, phrase in {"deny": "denied by", "ask": "held for approval by"}
	some id in _rule_ids(path, effect)
	cited := rules.settings.cited[id]
	reason := sprintf("is %s %s in %s", [phrase, cited.rule, cited.source])
}

# A deny rule for Read also denies a Write, but its wildcards leave some files to programs.
_rule_ids(path, effect) := (_named(path, effect, "edit") | _named(_any_edit, effect, "tool")) - _spared(path, effect)

_any_edit := {"name": "Edit"}

_named(named, effect, subject) := {id |
	index := rules.settings[effect][subject]
	some form in rules.forms(named, named.name)
	some id in rules.matching(form, index)
}

_spared(path, "deny") := _named(path, "deny", "read") if not path.unreadable

_spared(path, "deny") := set() if path.unreadable

_spared(_, "ask") := set()

_of_guards(path) := {_finding("deny", "is denied: the gateway keeps its own state there")} if {
	_guarded(path, "hidden")
} else := {_finding("deny", "is denied: it would replace or remove a file that is hidden from the sandbox")} if {
	path.over_hidden
} else := {_finding("ask", _checked_out)} if {
	path.checked_out
	_guarded(path, "protected")
} else := {_finding("deny", _protected)} if {
	_guarded(path, "protected")
} else := {_finding("ask", "could replace a repository, so it needs approval")} if {
	_guarded(path, "in_repository")
} else := {object.union(_finding("ask", _obeyed), {"answered_as": "obeyed"})} if {
	_guarded(path, "obeyed")
	not _guarded(path, "instructions")
	not path.folder
} else := set()

_protected := "is denied: it is a protected path, which steers the host or the gateway; ask the user to change it"

_obeyed := "needs approval: tools on the host run what it says without asking"

_guarded(path, guard) if rules.guarded(rules.settings.guards[guard], path, path.name)

_finding(verdict, reason) := {"verdict": verdict, "stage": "settings", "reason": reason}
