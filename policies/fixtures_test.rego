# METADATA
# description: |
#   Small inputs and settings, in the shapes that `input.py` and `compiled_settings.py` make.
package callgate.fixtures_test

settings := {
	"deny": {"edit": {"by_word": {"lock": [{"id": "deny0", "regex": `\.lock$`}]}}},
	"ask": {"edit": {"by_word": {"ci": [{"id": "ask0", "regex": `^/workspace/ci/`}]}}},
	"allow": {"edit": {"by_word": {"src": [{"id": "allow0", "regex": `^/workspace/src/`}]}}},
	"cited": {
		"deny0": {"rule": "Edit(*.lock)", "source": "team.json"},
		"ask0": {"rule": "Edit(/ci/**)", "source": "team.json"},
		"allow0": {"rule": "Edit(/src/**)", "source": "team.json"},
	},
	"guards": {
		"editable": `^/workspace/`,
		"lasting": `^(/workspace|/tmp/additional)/`,
		"protected": `^/workspace/\.claude`,
		"repository": `/\.git$`,
		"in_repository": `/\.git(/|$)`,
		"obeyed": `/\.cursor(/|$)`,
		"instructions": `\.mdc$`,
		"irreplaceable": `^/workspace(/\.git)?$`,
	},
}

documents := {"team": settings}

part(kind, access, names) := {"kind": kind, "paths": [{
	"access": access,
	"names": names,
	"real": names[count(names) - 1],
	"indexes": [{"read": "read", "write": "edit", "remove": "edit"}[access]],
}]}

call(tool, parts) := {"tool": tool, "names": {"allow": [tool], "ask": [tool], "deny": [tool]}, "parts": parts}

question(mode, tool, parts) := {
	"rules": "team",
	"mode": mode,
	"hook": {"verdict": "pass", "reason": "the hook's words"},
	"opened_hosts": [],
	"call": call(tool, parts),
}

writing(mode, path) := question(mode, "Write", [part("edit", "write", [path])])
