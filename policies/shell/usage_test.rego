package callgate.shell_test

import data.callgate.shell

_forced := {
	"restrictions": [{
		"id": "forced",
		"version": "",
		"exact": false,
		"flags": [{"regex": `^(?:-f|--force)$`, "samples": ["-f", "--force"]}],
		"operands": `^ push(?: .*)?$`,
		"head": " push",
		"whole": true,
		"fragments": [" push "],
	}],
	"by_token": {"git": {"f": [0]}},
	"by_slot": {"git": {"flag": {"push": [0]}}},
	"anywhere": [{"id": "keys", "head": "", "fragments": [".pem"]}],
}

_using(operands, flags) := {
	"usages": [{"programs": ["git"], "version": "3.", "operands": operands, "flags": flags}],
	"deny": ["git"],
}

test_a_rule_needs_its_flags_and_its_operands if {
	shell.matched_by({"facts": _using(" push origin", ["-u", "-f"])}, _forced) == {"forced"}
	shell.matched_by({"facts": _using(" push origin", ["-u"])}, _forced) == set()
	shell.matched_by({"facts": _using(" add push", ["-f"])}, _forced) == set()
}
