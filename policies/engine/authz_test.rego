package system.authz_test

import data.system.authz

_allowed(token, method, path) if {
	digest := crypto.sha256("right")
	authz.allow with input as {"identity": token, "method": method, "path": split(path, "/")}
		with data.system.token_sha256 as digest
}

test_the_token_may_ask_and_store_documents if {
	_allowed("right", "POST", "v1/data/callgate_engine/answer")
	_allowed("right", "PUT", "v1/data/callgate_documents/abc")
}

test_another_token_may_do_nothing if {
	not _allowed("wrong", "POST", "v1/data/callgate_engine/answer")
	not _allowed("", "GET", "health")
}

test_nobody_may_change_policies_or_their_data if {
	not _allowed("right", "PUT", "v1/policies/x")
	not _allowed("right", "PUT", "v1/data/system/token_sha256")
}
