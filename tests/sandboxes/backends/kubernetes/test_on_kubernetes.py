import pytest

from tests.sandboxes.behaviour import SandboxBehaviour

pytestmark = pytest.mark.extended


class TestOnKubernetes(SandboxBehaviour):
    pass
