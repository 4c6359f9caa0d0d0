from unittest.mock import AsyncMock

import pytest

from gateway.core.errors import Unavailable
from gateway.sandboxes.backends.kubernetes.backend import KubernetesBackend
from gateway.sandboxes.config import SandboxConfig


async def test_a_released_sandbox_that_mounts_its_workspace_is_never_adopted():
    labels = {"callgate.session": "ses_1", "callgate.role": "sandbox", "callgate.claim": "ws-1"}
    api = AsyncMock(**{"get.return_value": {"metadata": {"name": "old", "labels": labels}}})
    with pytest.raises(Unavailable, match="earlier release"):
        await KubernetesBackend(api, None, SandboxConfig(), "gw", None).attach("old")
    api.exec.assert_not_called()
