package fetch_not_push_test

import data.callgate.custom

_denied(method, path) if {
	request := {"tool": "Network", "host": "git.example.com", "port": 443, "method": method, "path": path}
	count(custom.deny) > 0 with input as request
}

test_fetching_is_left_alone if {
	not _denied("GET", "/team/app.git/info/refs")
	not _denied("POST", "/team/app.git/git-upload-pack")
}

test_pushing_is_denied if _denied("POST", "/team/app.git/git-receive-pack")

test_changes_through_the_api_are_denied if _denied("DELETE", "/api/repos/team/app")

test_a_tunnel_is_left_to_the_host_rules if {
	count(custom.deny) == 0 with input as {"tool": "Network", "host": "git.example.com", "port": 443}
}
