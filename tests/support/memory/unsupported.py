"""What an in-memory sandbox cannot do fails the test, whatever the gateway makes of the error."""

import pytest

_ADVICE = (
    "Script the command with `gateway.script(...)`, add it to tests/support/memory, or mark the "
    "test `@pytest.mark.docker` to give it real containers."
)
_unreported = []


class Unsupported(Exception):
    def __init__(self, what):
        super().__init__(f"The in-memory sandbox does not support {what}.")
        _unreported.append(str(self))


def fail_if_anything_was_unsupported():
    found, _unreported[:] = dict.fromkeys(_unreported), []
    if found:
        pytest.fail("\n".join((*found, _ADVICE)), pytrace=False)
