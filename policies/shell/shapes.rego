package callgate.shell

# The rules for the command's program that would match if its run-time arguments had the right
# values. `shapes.py` builds the shapes.
_by_shape(facts, index) := {rule.id |
	usage := facts.usages[0]
	some program in usage.programs
	by_token := index.by_token[program]
	written := {number | some token in _tokens(usage); some number in by_token[token]}
	some shape in facts.shapes
	supplied := {number |
		some slot in shape.slots
		some number in _filed_for(shape.first, index.by_slot[program][slot])
	}
	some number in (written | supplied)
	rule := index.restrictions[number]
	_could_have_operands(rule, shape)
	_applies(rule, usage)
	every flag in rule.flags {
		_could_have_flag(usage, shape, flag)
	}
}

# The same for the rules with a wildcard in the program's place.
_by_fragments(facts, index) := {rule.id |
	some rule in index.anywhere
	_could_spell(rule.fragments, facts.spells, facts.deny)
	strings.any_prefix_match(facts.deny, rule.head)
}

_filed_for(first, filed) := [number | some group in filed; some number in group] if {
	first == null
} else := [number | some key in {first, ""}; some number in filed[key]]

_could_have_flag(usage, _, flag) if _has_flag(usage, flag)

_could_have_flag(_, shape, flag) if {
	some sample in flag.samples
	regex.match(shape.flags, sample)
}

_could_have_operands(rule, shape) if {
	rule.whole
	strings.any_prefix_match(rule.head, shape.heads)
	regex.match(shape.regex, rule.head)
} else if {
	not rule.whole
	some head in shape.heads
	_one_starts_the_other(rule.head, head)
	_could_spell(rule.fragments, shape.spells, [shape.operands])
} else if {
	# Comparing text first avoids compiling every rule's regex.
	every fragment in rule.fragments {
		contains(shape.operands, trim_space(fragment))
	}
	regex.match(rule.operands, shape.operands)
}

# A run-time argument could supply some of the rule's fragments, and the command has the rest
# literally.
_could_spell(fragments, spells, texts) if {
	missing := [fragment | some fragment in fragments; not regex.match(spells, fragment)]
	count(missing) < count(fragments)
	every fragment in missing {
		_is_written(fragment, texts)
	}
}

_is_written(fragment, texts) if {
	some text in texts
	contains(concat("", [" ", text, " "]), fragment)
}
