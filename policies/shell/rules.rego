# METADATA
# description: |
#   Judges one shell command from its `facts`. An `index` holds `Bash(...)` rules, as built by
#   `index_command_rules` in Python.
package callgate.shell

import data.callgate.patterns

# METADATA
# description: The ids of the allow rules that match the command.
allowed_by(command, index) := ids if {
	filed := _filed(command.facts, index)
	ids := union({
		_granted(command.facts, index),
		_spelled(command.facts, filed),
		_spelled_out(command.facts, filed),
	})
}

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

_spelled(facts, filed) := {rule.id |
	some rule in filed
	not rule.loose
	some spelling in facts.allow
	regex.match(rule.regex, spelling.text)
	_all_harmless(spelling.skips)
}

# Some commands, such as `find -delete`, are allowed only by a rule with no wildcard.
_spelled_out(facts, filed) := {rule.id |
	some rule in filed
	rule.literal
	not rule.loose
	some text in facts.literal
	regex.match(rule.regex, text)
}

_by_text(facts, index) := {rule.id |
	some rule in _filed(facts, index)
	_reaches(rule, facts)
}

# The rules with the command's leading words. Where many share them, those with its other text too.
# Ask once for a command: OPA would compare the whole index to find a cached answer.
_filed(facts, index) := array.concat(
	[rule | some key in facts.keys; some rule in index.by_words[key]],
	[rule |
		some key in facts.keys
		crowd := index.crowds[key]
		some rule in {rule | some text in _texts(facts); some rule in patterns.candidates(text, crowd)}
	],
)

_texts(facts) := {replace(text, "\u0000", " ") |
	some text in array.flatten([
		[spelling.text | some spelling in facts.allow],
		[each | some field in ["literal", "deny", "lines"]; some each in facts[field]],
	])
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
