package callgate.shell_test

import data.callgate.shell

_pushing(flags, spells) := {"facts": object.union(_using(" push", []), {
	"shapes": [{"slots": ["flag"], "first": "push", "operands": " push", "heads": [], "flags": flags}],
	"spells": spells,
})}

test_a_variable_completes_only_a_flag_that_it_could_become if {
	shell.completed_by(_pushing(`^-.*$`, `^$`), _forced) == {"forced"}
	shell.completed_by(_pushing(`^--repo=.*$`, `^$`), _forced) == set()
}

test_a_glob_completes_only_text_that_it_spells if {
	shell.completed_by(_pushing(`^$`, `^\.p.m$`), _forced) == {"keys"}
	shell.completed_by(_pushing(`^$`, `^.*\.py$`), _forced) == set()
}
