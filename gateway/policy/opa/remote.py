"""Loads a policy revision into a remote OPA server, which the gateway did not start."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from opa_client.errors import PolicyNotFoundError

from gateway.core.errors import Unavailable
from gateway.policy.config import OpaConfig
from gateway.policy.opa.bundle import AUTHORIZATION_MODULE, Bundle
from gateway.policy.opa.client import OpaClient, OpaRefused

_PREFIX = "callgate/"
_Change = Callable[[], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class RemoteServer:
    client: OpaClient
    exited: bool = False

    async def stop(self) -> None:
        await self.client.close()


async def load_remote(config: OpaConfig, bundle: Bundle) -> RemoteServer:
    """Raises Unavailable."""
    token = config.token.get_secret_value() if config.token else None
    client = OpaClient(str(config.url), token, config.timeout_s)
    await client.open()
    try:
        await _upload_bundle(client, bundle)
    except BaseException:
        await client.close()
        raise
    return RemoteServer(client)


async def _upload_bundle(client: OpaClient, bundle: Bundle) -> None:
    """Replaces the server's Callgate modules and data.

    OPA's API takes one module at a time. The revision is removed first and set last, so that no
    answer from a half-loaded server is accepted.
    """
    old_roots = await _loaded_roots(client)
    await client.update_or_create_data({"roots": [], "filling": True}, "callgate_loaded")
    for root in old_roots:
        await _delete_data(client, root)
    modules = {
        _PREFIX + name: text
        for name, text in bundle.modules.items()
        if name != AUTHORIZATION_MODULE
    }
    try:
        await _replace_modules(client, modules)
    except OpaRefused:
        # For some edits, such as renaming a function, no order of uploads compiles at every step.
        await _replace_modules(client, {})
        await _replace_modules(client, modules)
    loaded = {"revision": bundle.revision, "roots": list(bundle.data)}
    patches = [
        # If the server has restarted since the first step, this fails and so does the whole patch.
        {"op": "remove", "path": "/callgate_loaded/filling"},
        *(
            {"op": "add", "path": f"/{_pointer(root)}", "value": value}
            for root, value in {**bundle.data, "callgate_loaded": loaded}.items()
        ),
    ]
    await client.patch_data("", patches)


async def _loaded_roots(client: OpaClient) -> list[str]:
    try:
        return list((await client.get_data("callgate_loaded/roots"))["result"])
    except PolicyNotFoundError:
        return []
    except OpaRefused as error:
        raise Unavailable(
            f"OPA refused the gateway ({error}); check opa.url and opa.token"
        ) from None


async def _delete_data(client: OpaClient, root: str) -> None:
    try:
        await client.delete_data(quote(root, safe=""))
    except OpaRefused as error:
        if error.context["status"] != 404:
            raise


async def _replace_modules(client: OpaClient, modules: dict[str, str]) -> None:
    present = [name for name in await client.get_policies_list() if name.startswith(_PREFIX)]
    removals = [
        partial(client.delete_policy, quote(name)) for name in present if name not in modules
    ]
    uploads = [
        partial(client.update_policy_from_string, text, quote(name), rego_compat=False)
        for name, text in modules.items()
    ]
    await _apply_in_any_order([*removals, *uploads])


async def _apply_in_any_order(changes: Iterable[_Change]) -> None:
    """Retries refused changes for as long as others succeed.

    OPA compiles after each change, and refuses one whose dependencies are not loaded yet.
    """
    pending = list(changes)
    while pending:
        refused: dict[_Change, OpaRefused] = {}
        for change in pending:
            try:
                await change()
            except OpaRefused as error:
                refused[change] = error
        if len(refused) == len(pending):
            raise refused[pending[0]]
        pending = list(refused)


def _pointer(key: str) -> str:
    return quote(key.replace("~", "~0").replace("/", "~1"))
