# Judges what a call did, whichever program did it. `input.effects` holds the whole change set,
# after the call has run and before any of it lands.
package callgate.custom

_most_deletions := 50

ask contains sprintf("this deletes %d files", [count(deleted)]) if {
	deleted := [change.path | some change in input.effects.changes; change.kind == "deleted"]
	count(deleted) > _most_deletions
}

deny contains "main moves only by pull request: work on a branch of your own" if {
	some ref in input.effects.refs
	ref.name == "refs/heads/main"
	ref.old != null
}
