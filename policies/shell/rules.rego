# METADATA
# description: |
#   Judges one shell command from its `facts`. An `index` holds `Bash(...)` rules, as built by
#   `index_command_rules` in Python.
package callgate.shell

# METADATA
# description: The ids of the allow rules that match the command.
allowed_by(command, index) := union({
	_granted(command.facts, index),
	_spelled(command.facts, index),
	_spelled_out(command.facts, index),
})

# METADATA
# description: The ids of the deny or ask rules that match the command, however it is spelled.
matched_by(command, index) := _by_text(command.facts, index) | _by_usage(command.facts, index)

# METADATA
# description: |
#   The ids of the deny or ask rules that could match, depending on an argument known only at run
#   time.
completed_by(command, index) := {id |
	possible := _by_shape(command.facts, index) | _by_fragments(command.facts, index)
	count(possible) > 0
	some id in (possible - matched_by(command, index))
}

_granted(facts, index) := {id |
	some text in facts.exact
	some id in index.exact[text]
}

_spelled(facts, index) := {rule.id |
	some key in facts.keys
	some rule in index.by_words[key]
	not rule.loose
	some spelling in facts.allow
	regex.match(rule.regex, spelling.text)
	_all_harmless(spelling.skips)
}

# Some commands, such as `find -delete`, are allowed only by a rule with no wildcard.
_spelled_out(facts, index) := {rule.id |
	some key in facts.keys
	some rule in index.by_words[key]
	rule.literal
	not rule.loose
	some text in facts.literal
	regex.match(rule.regex, text)
}

_by_text(facts, index) := {rule.id |
	some key in facts.keys
	some rule in index.by_words[key]
	_reaches(rule, facts)
}

_reaches(rule, facts) if {
	some text in facts.deny
	regex.match(rule.regex, text)
}

_reaches(rule, facts) if {
	rule.compound
	some text in facts.lines
	regex.match(rule.regex, text)
}
