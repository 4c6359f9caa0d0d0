package callgate.shell

# METADATA
# description: |
#   The command changes nothing and runs nothing else. Its redirects are judged separately.
read_only(command) if {
	_plain(command.facts)
	_only_reads(command.facts)
}

# METADATA
# description: The operator's own list of read-only commands has it.
listed_by_operator(command) if {
	some form in command.facts.forms
	data.callgate.custom.read_only_commands[form]
}

# METADATA
# description: The command does nothing but change the files that it names.
edits_files(command) if {
	_plain(command.facts)
	_fits(data.shell.editing_commands[command.facts.name], command.facts, 0)
}

# METADATA
# description: The command sets or exports only harmless variables, which allow rules ignore.
harmless_environment(command) if _all_harmless(command.facts.exports)

# METADATA
# description: Setting the variable does not change which rules allow a command.
# scope: document
harmless_variable(name) if name in data.shell.harmless_variables

harmless_variable(name) if name in data.callgate.custom.harmless_variables

_plain(facts) if {
	facts.inert
	_all_harmless(facts.exports)
	every name in facts.assigns {
		not _sensitive(name)
	}
}

_all_harmless(names) if {
	every name in names {
		harmless_variable(name)
	}
}

_sensitive(name) if name in data.shell.sensitive_variables.names

_sensitive(name) if {
	strings.any_prefix_match(name, data.shell.sensitive_variables.prefixes)
	not harmless_variable(name)
}

# An assignment or a redirect with no command.
_only_reads(facts) if facts.name == ""

_only_reads(facts) if {
	some start, form in facts.forms
	_fits(_entry(form), facts, start)
}

_only_reads(facts) if {
	count(facts.args) == 1
	facts.args[0] in data.shell.version_flags[facts.name]
}

_entry(form) := entry if {
	entry := data.callgate.custom.read_only_commands[form]
} else := data.shell.read_only_commands[form]
