package team_roles_test

import data.callgate.custom

_teams := {
	"builders": {"principals": ["bob"], "programs": ["make"]},
	"writers": {"principals": ["wendy"], "folder": "/workspace/docs/"},
}

_allowed(principal, program) if {
	call := {"principal": principal, "commands": [{"program": program, "argv": [program]}], "writes": []}
	count(custom.allow) > 0 with input as call with data.teams as _teams
}

_denied(principal, path) if {
	call := {"principal": principal, "writes": [path]}
	count(custom.deny) > 0 with input as call with data.teams as _teams
}

test_only_builders_run_only_build_tools if {
	_allowed("bob", "make")
	not _allowed("bob", "curl")
	not _allowed("wendy", "make")
}

test_writers_stay_in_their_folder if {
	_denied("wendy", "/workspace/src/app.py")
	not _denied("wendy", "/workspace/docs/index.md")
	not _denied("bob", "/workspace/src/app.py")
}
