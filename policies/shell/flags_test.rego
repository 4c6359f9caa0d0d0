package callgate.shell_test

import data.callgate.shell

test_an_unsafe_flag_is_found_when_bundled_or_abbreviated if {
	every line in ["sort -o a", "sort -roa", "sort --out=a"] {
		not shell.read_only(_command(line, {}))
	}
}

test_a_value_is_not_taken_for_a_flag if {
	shell.read_only(_command("sort -to a", {}))
	shell.read_only(_command("sort -k $key a", {"unsure": [1]}))
}

test_an_unknown_argument_may_be_an_unsafe_flag if {
	not shell.read_only(_command("sort $file", {"unsure": [0]}))
	shell.read_only(_command("cat $file", {"unsure": [0]}))
}

test_a_listing_flag_lifts_the_limit_on_operands if {
	shell.read_only(_command("git tag -l v1", {}))
	not shell.read_only(_command("git tag v1", {}))
}
