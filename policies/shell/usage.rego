package callgate.shell

# The rules whose flags are all among the command's, and whose operands match its own.
_by_usage(facts, index) := {rule.id |
	some usage in facts.usages
	some program in usage.programs
	filed := index.by_token[program]
	some token in _tokens(usage)
	some number in filed[token]
	rule := index.restrictions[number]
	_applies(rule, usage)
	regex.match(rule.operands, usage.operands)
	every flag in rule.flags {
		_has_flag(usage, flag)
	}
}

_tokens(usage) := {token |
	some text in array.flatten(["", usage.operands, usage.flags])
	some token in regex.split(`[^A-Za-z0-9]+`, text)
}

_applies(rule, usage) if {
	_one_starts_the_other(rule.version, usage.version)
	_flags_welcome(rule, usage)
}

_flags_welcome(rule, _) if not rule.exact

_flags_welcome(_, usage) if usage.bare

_has_flag(usage, flag) if {
	some given in usage.flags
	regex.match(flag.regex, given)
}

_one_starts_the_other(a, b) if startswith(a, b)

_one_starts_the_other(a, b) if startswith(b, a)
