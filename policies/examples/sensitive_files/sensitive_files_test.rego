package sensitive_files_test

import data.callgate.custom

test_a_workflow_asks_and_says_why if {
	reasons := custom.ask with input as {"tool": "Write", "writes": ["/workspace/.github/workflows/ci.yml"]}
	"/workspace/.github/workflows/ci.yml is a CI workflow" in reasons
}

test_a_shell_write_asks_too if {
	count(custom.ask) == 1 with input as {"tool": "Bash", "writes": ["/workspace/app/migrations/0002.py"]}
}

test_ordinary_code_is_left_alone if {
	count(custom.ask) == 0 with input as {"tool": "Edit", "writes": ["/workspace/app/migrations_help.py"]}
}

test_reading_is_left_alone if {
	count(custom.ask) == 0 with input as {"tool": "Read", "reads": ["/workspace/main.tf"], "writes": []}
}
