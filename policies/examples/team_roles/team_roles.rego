# Different rights for different agents, with the lists kept in teams.yaml.
package callgate.custom

# `allow` sees one part of a call at a time, so this never allows `make; rm -r src` as a whole.
allow contains "builders run the build tools unasked" if {
	input.principal in data.teams.builders.principals
	count(input.writes) == 0
	some command in input.commands
	command.program in data.teams.builders.programs
}

deny contains sprintf("writers change only %s, not %s", [data.teams.writers.folder, path]) if {
	input.principal in data.teams.writers.principals
	some path in input.writes
	not startswith(path, data.teams.writers.folder)
}
