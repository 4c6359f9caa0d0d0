"""The `[egress]` section of the config."""

from gateway.core.config import Section


class EgressConfig(Section):
    hosts: dict[str, str] = {}
