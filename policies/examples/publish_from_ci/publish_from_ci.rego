# Releases come from CI. An agent may build a package and rehearse a release, but not upload one.
package callgate.custom

_upload_verbs := {
	"cargo": "publish",
	"gem": "push",
	"npm": "publish",
	"pnpm": "publish",
	"poetry": "publish",
	"twine": "upload",
	"uv": "publish",
	"yarn": "publish",
}

deny contains "publish from CI, not from an agent: open a pull request instead" if {
	some command in input.commands
	_upload_verbs[command.program] in command.argv
	not _rehearses(command.argv)
}

# The flag must come last, so that no later argument can switch it off again.
_rehearses(argv) if array.reverse(argv)[0] == "--dry-run"
