# Requires approval for changes to files that run with more rights than the agent has.
# `input.writes` holds the paths that a call names before it runs, and those it changed afterwards.
package callgate.custom

_sensitive_files := {
	"a CI workflow": `^/workspace/(\.github/workflows(/|$)|\.gitlab-ci\.yml$)`,
	"a database migration": `^/workspace/(.*/)?migrations(/|$)`,
	"infrastructure code": `^/workspace/.*\.tf(vars)?$`,
	"the list of reviewers": `^/workspace/(.*/)?CODEOWNERS$`,
}

ask contains sprintf("%s is %s", [path, kind]) if {
	some path in input.writes
	some kind, pattern in _sensitive_files
	regex.match(pattern, path)
}
