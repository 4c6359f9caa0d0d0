# Agents push to branches of their own and never rewrite history on the remote.
package callgate.custom

_protected_branches := {"main", "master", "release"}

deny contains sprintf("%s is protected: push a new branch and open a pull request", [branch]) if {
	some words in _pushes
	some word in words
	branch := regex.replace(word, `^\+?(.*:)?(refs/heads/)?`, "")
	branch in _protected_branches
}

deny contains "do not force a push: add a commit instead" if {
	some words in _pushes
	some word in words
	regex.match(`^(--force.*|--mirror|-[a-z]*f[a-z]*|\+.+)$`, word)
}

ask contains "this push does not name its branch, which could be a protected one" if {
	some words in _pushes
	not _names_branch(words)
}

# The words after `push`, for each such command.
_pushes contains array.slice(command.argv, index + 1, count(command.argv)) if {
	some command in input.commands
	command.program == "git"
	some index, "push" in command.argv
	not "stash" in array.slice(command.argv, 0, index)
}

_names_branch(words) if {
	operands := [word | some word in words; not startswith(word, "-")]
	count(operands) > 1
	not "HEAD" in operands
}
