# Adds reasons to three sets: `deny`, `ask` and `allow`. The model reads each reason, so say what
# to do instead. `callgate check` shows the `input` for any call.
package callgate.custom

deny contains "do not skip git's hooks: fix what they report" if {
	some command in input.commands
	command.program == "git"
	"--no-verify" in command.argv
}

ask contains sprintf("%s runs in CI with the project's secrets", [path]) if {
	some path in input.writes
	startswith(path, "/workspace/.github/workflows/")
}
