package callgate.shell

# Whether a command's arguments, from `start` on, are safe according to its entry in `data.yaml`.
_fits(entry, _, _) if entry == {}

_fits(entry, facts, start) if {
	entry != {}
	not _has_unsafe_word(entry, facts)
	valued := {flag | some flag in entry.value_flags}
	own := {i: arg |
		some i, arg in facts.args
		i >= start
		not _is_value(facts, i, valued)
	}

	# An argument known only at run time could be any flag.
	every i in facts.unsure {
		not own[i]
	}

	flags := {flag | some arg in own; some flag in _flags(arg, valued)}
	not _has_unsafe_flag(entry, flags)
	not _has_unlisted_flag(entry, flags - valued)
	not _has_extra_operand(entry, facts, own, flags)
}

_is_value(facts, i, valued) if {
	facts.args[i - 1] in valued
	not i in facts.spread
	not _follows(facts, i - 1, valued)
}

_follows(facts, i, valued) if facts.args[i - 1] in valued

_flags(arg, _) := [split(arg, "=")[0]] if {
	startswith(arg, "--")
	arg != "--"
}

# `-rno` is three flags, but whatever follows one that takes a value is that value.
_flags(arg, valued) := array.slice(bundle, 0, end) if {
	regex.match(`^-[^-]`, arg)
	bundle := [concat("", ["-", letter]) | some letter in split(substring(arg, 1, -1), "")]
	end := min({count(bundle)} | {(i + 1) | some i, flag in bundle; flag in valued})
}

# Programs accept any unambiguous prefix of a long flag.
_has_unsafe_flag(entry, flags) if strings.any_prefix_match(entry.unsafe_flags, flags - {"--"})

_has_unsafe_word(entry, facts) if {
	some word in entry.unsafe_words
	word in facts.args
}

_has_unlisted_flag(entry, flags) if {
	listed := entry.only_flags
	some flag in flags
	not flag in listed
	not flag in object.get(entry, "listing_flags", [])
}

_has_extra_operand(entry, facts, own, flags) if {
	limit := entry.max_operands
	operands := [i | some i, arg in own; _is_operand(facts, i, arg)]

	# An argument that may expand to several is assumed to exceed the limit.
	count(operands) + (count(facts.spread) * limit) > limit
	flags & {flag | some flag in entry.listing_flags} == set()
}

_is_operand(_, _, arg) if not regex.match(`^-.`, arg)

_is_operand(facts, i, _) if "--" in array.slice(facts.args, 0, i)
