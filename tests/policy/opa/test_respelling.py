import random
import re

import pytest

from gateway.core.path_pattern import folded
from gateway.policy.opa.lint.path_rules import PathRules
from gateway.policy.opa.lint.respelling import Respeller, respeller_for
from tests.support.spellings import misspelt

# A policy's strings, the regex for what it objects to, and a path that it objects to.
RULES = [
    ([r"^/workspace/(.*/)?CODEOWNERS$"], None, "/workspace/docs/CODEOWNERS"),
    ([r"^/workspace/.*\.tf(vars)?$"], None, "/workspace/Net/main.tfvars"),
    ([r"^/workspace/[a-z]+\.key$"], None, "/workspace/disk.key"),
    ([r"/[Dd]ockerfile\b"], None, "/workspace/Dockerfile"),
    (["**/Verträge/*.PDF"], r"/Verträge/[^/]*\.PDF$", "/workspace/Verträge/a.PDF"),
    (["/workspace/Straße/"], None, "/workspace/Straße/x"),
    (["Infra/", "Makefile", "makefile", "infra/"], r"Infra/makefile", "/workspace/Infra/makefile"),
    (["Secret", "secretary"], "Secret", "/workspace/bossSecrets"),
    (["app/[id]/Page"], r"app/\[id\]/Page", "/workspace/app/[id]/Page"),
]


@pytest.mark.parametrize(("literals", "regex", "path"), RULES, ids=str)
def test_any_spelling_of_a_path_is_shown_in_one_that_the_rule_knows(literals, regex, path):
    respell, chance = Respeller(literals), random.Random(path)
    for _ in range(100):
        sent = "/workspace/" + misspelt(path.removeprefix("/workspace/"), chance)
        forms = [sent, *respell(sent)]
        assert any(re.search(regex or literals[0], form) for form in forms), ascii(forms)
        assert {folded(form) for form in forms} == {folded(path)}


def test_a_path_that_is_spelt_as_the_rules_have_it_has_no_other_spelling():
    respell = Respeller(["/workspace/Sources/Core/", r"\.(c|h)$", "sources are reviewed"])
    assert respell("/workspace/Sources/Core/Main.c") == []


def test_only_the_data_that_the_rules_read_is_searched_for_spellings():
    rules = PathRules(data_paths=frozenset({("data", "locked")}))
    respell = respeller_for([rules], {"locked": [{"file": "Jenkinsfile"}], "people": ["ANN"]})
    assert respell("/ann/JENKINSFILE") == ["/ann/Jenkinsfile"]
