package publish_from_ci_test

import data.callgate.custom

_denied(line) if {
	argv := split(line, " ")
	some reason in custom.deny with input as {"tool": "Bash", "commands": [{"program": argv[0], "argv": argv}]}
	startswith(reason, "publish from CI")
}

test_uploads_are_denied if {
	_denied("npm publish --access public")
	_denied("twine upload dist/app.whl")
}

test_building_is_left_alone if not _denied("npm pack")

test_a_rehearsal_is_left_alone if not _denied("cargo publish --dry-run")

test_a_cancelled_rehearsal_is_denied if _denied("npm publish --dry-run --no-dry-run")
