"""Host patterns. They are matched against `host:port`, or `host:` when there is no port."""

from gateway.core.hosts import join_host_port, split_host_port
from gateway.policy.pattern_index import GAP, Pattern, wildcard_pattern

# Takes a wildcard's place while the rest of the name is checked and normalised.
_STAND_IN = "zz0wildcard0zz"


def host_subject(host: str, port: int | None) -> str:
    return f"{join_host_port(host, None)}:{port or ''}"


def domain_pattern(text: str) -> Pattern:
    """Reads `host`, `*.host` or `*`, each with an optional port. Raises ValueError."""
    if "/" in text:
        raise ValueError("write the host alone, such as example.com, with no scheme or path")
    try:
        host, port = split_host_port(text.removesuffix(":*").replace("*", _STAND_IN))
    except ValueError:
        raise ValueError("write a host such as example.com, *.example.com or [::1]:8080") from None
    name = _name_pattern(join_host_port(host, None).replace(_STAND_IN, "*"))
    return Pattern(f"^{name.regex}:{port or '[0-9]*'}$", f"{name.template}:{port or GAP}")


def _name_pattern(name: str) -> Pattern:
    if name == "*":
        return Pattern(".+", GAP)
    if name.startswith("*."):
        rest = wildcard_pattern(name[1:], "[^.]*")
        return Pattern(f".+{rest.regex}", GAP + rest.template)
    return wildcard_pattern(name, "[^.]*")
