package large_changes_test

import data.callgate.custom

_changing(number, kind) := {"effects": {
	"changes": [{"path": sprintf("src/%d.py", [each]), "kind": kind} | some each in numbers.range(1, number)],
	"refs": [],
}}

_moving(name, old) := {"effects": {"changes": [], "refs": [{"name": name, "old": old, "new": "51ab"}]}}

test_many_deletions_ask if {
	custom.ask == {"this deletes 51 files"} with input as _changing(51, "deleted")
}

test_fewer_deletions_and_other_changes_do_not if {
	count(custom.ask) == 0 with input as _changing(50, "deleted")
	count(custom.ask) == 0 with input as _changing(51, "added")
}

test_moving_main_is_denied if {
	count(custom.deny) == 1 with input as _moving("refs/heads/main", "9f2c")
}

test_another_branch_may_move_and_main_may_be_created if {
	count(custom.deny) == 0 with input as _moving("refs/heads/topic", "9f2c")
	count(custom.deny) == 0 with input as _moving("refs/heads/main", null)
}

test_a_call_that_has_not_run_is_left_alone if {
	count(custom.deny | custom.ask) == 0 with input as {"tool": "Bash"}
}
