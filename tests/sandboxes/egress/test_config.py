import pytest
from pydantic import ValidationError

from gateway.sandboxes.egress.config import EgressConfig


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"hosts": {"*.test": "10.0.0.1"}}, "no wildcard"),
        ({"hosts": {"a.test:443": "10.0.0.1"}}, "leave the port out"),
        ({"hosts": {"a.test": "b.test"}}, "pinned to an IP address"),
        ({"hosts": {"a.test": "10.0.0.1", "A.test.": "10.0.0.2"}}, "listed twice"),
        ({"credentials": {"https://a.test": {"from_env": "T"}}}, "one exact host name"),
        ({"credentials": {"a.test": {"from_env": "T", "header": "Host"}}}, "cannot carry"),
        ({"credentials": {"a.test": {"from_env": "T", "scheme": "A", "username": "b"}}}, "both"),
        ({"credentials": {"a.test": {"from_env": "T", "principal": ["ci"]}}}, "not permitted"),
    ],
)
def test_a_mistake_is_named(section, problem):
    with pytest.raises(ValidationError, match=problem):
        EgressConfig(**section)
