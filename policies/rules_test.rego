package callgate.rules_test

import data.callgate.rules

test_finds_an_entry_by_word_by_piece_or_always if {
	index := {
		"by_word": {"pem": [{"id": "word", "regex": `\.pem$`}]},
		"any_piece": "cred",
		"by_piece": {"cred": [{"id": "piece", "regex": `cred`}]},
		"always": [{"id": "always", "regex": `^/workspace/`}],
	}
	rules.matching("/workspace/credentials.pem", index) == {"word", "piece", "always"}
	rules.matching("/tmp/pem.txt", index) == set()
}

test_a_carving_reopens_a_file_but_not_inside_a_blocked_folder if {
	index := {"always": [{"id": "secret", "regex": `secret`, "except": `\.md$`}]}
	rules.matching("/workspace/secret.md", index) == set()
	rules.matching("/workspace/secrets/a.md", index) == {"secret"}
}

test_an_opened_host_keeps_its_port if {
	question := {"opened_hosts": ["a.test:", "b.test:22"]}
	rules.opened("a.test:443") with input as question
	rules.opened("b.test:22") with input as question
	not rules.opened("b.test:222") with input as question
}

test_a_disabled_bypass_is_the_default_mode if {
	rules.mode == "default" with input as {"rules": "team", "mode": "bypassPermissions"}
		with data.callgate_documents as {"team": {"disables_bypass": true}}
}

test_a_name_is_folded_only_where_a_disk_ignores_case if {
	forms := rules.forms({}, "/A") with input as {"rules": "team"} with data.callgate_documents as {"team": {}}
	forms == {"/A"}

	loose := {"team": {"ignores_case": true}}
	folded := rules.forms({}, "/A") with input as {"rules": "team"} with data.callgate_documents as loose
	folded == {"/A", "/a"}
}
