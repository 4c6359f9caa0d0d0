package callgate_engine_test

import data.callgate_engine

_question := {"rule": ["sample"], "input": {}, "documents": ["a"]}

test_a_result_comes_with_its_revision if {
	answer := callgate_engine.answer with input as _question
		with data.callgate.sample as 7
		with data.callgate_loaded.revision as "r1"
		with data.callgate_documents.a as {}
	answer == {"revision": "r1", "missing": set(), "result": 7}
}

test_an_absent_document_withholds_the_result if {
	answer := callgate_engine.answer with input as _question
		with data.callgate.sample as 7
		with data.callgate_loaded.revision as "r1"
	answer == {"revision": "r1", "missing": {"a"}}
}

test_a_half_loaded_server_gives_no_result if {
	answer := callgate_engine.answer with input as _question
		with data.callgate.sample as 7
		with data.callgate_documents.a as {}
	answer == {"missing": set()}
}
