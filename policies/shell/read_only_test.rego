package callgate.shell_test

import data.callgate.shell

_command(line, extra) := {"facts": object.union(facts, extra)} if {
	words := split(line, " ")
	facts := {
		"name": words[0],
		"forms": [concat(" ", array.slice(words, 0, end)) | some end in [1, 2, 3]; end <= count(words)],
		"args": array.slice(words, 1, count(words)),
		"inert": true,
		"exports": [],
		"assigns": [],
		"unsure": [],
		"spread": [],
	}
}

test_a_listed_command_or_subcommand_is_read_only if {
	shell.read_only(_command("ls -la", {}))
	shell.read_only(_command("git stash list", {}))
	not shell.read_only(_command("git stash drop", {}))
}

test_variables_decide_whether_a_command_is_read_only if {
	shell.read_only(_command("ls", {"exports": ["TZ"], "assigns": ["count"]}))
	not shell.read_only(_command("ls", {"exports": ["count"]}))
	not shell.read_only(_command("read PATH", {"assigns": ["PATH"]}))
}

test_an_operator_can_add_a_command if {
	added := {"kubectl get": {"unsafe_flags": ["--kubeconfig"]}}
	plain := _command("kubectl get pods", {})
	shell.read_only(plain) with data.callgate.custom.read_only_commands as added

	flagged := _command("kubectl get --kubeconfig=x", {})
	not shell.read_only(flagged) with data.callgate.custom.read_only_commands as added
}

test_a_sed_that_runs_something_is_no_edit if {
	shell.edits_files(_command("sed -i p a", {}))
	not shell.edits_files(_command("sed -i e a", {"inert": false}))
}
