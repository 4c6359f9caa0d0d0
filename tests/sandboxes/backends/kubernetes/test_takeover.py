import pytest

from tests.sandboxes.takeover import TestReplicas  # noqa: F401

pytestmark = pytest.mark.extended
