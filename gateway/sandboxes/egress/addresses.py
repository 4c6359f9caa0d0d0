"""Tells public IP addresses from internal ones, to prevent SSRF.

The ranges are spelt out because `is_global` has changed between Python's patch releases.
"""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_INTERNAL = tuple(
    (ip_network(network), kind)
    for kind, networks in {
        "unspecified": ("0.0.0.0/8", "::/128"),
        "loopback": ("127.0.0.0/8", "::1/128"),
        "private": ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"),
        "link-local": ("169.254.0.0/16", "fe80::/10"),
        "carrier-grade NAT": ("100.64.0.0/10",),
        "multicast": ("224.0.0.0/4", "ff00::/8"),
        # Azure serves each machine's own configuration from this public-looking address.
        "cloud platform": ("168.63.129.16/32",),
        "documentation": (
            *("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"),
            *("2001:db8::/32", "3fff::/20"),
        ),
        # 2001::/23 includes the Teredo range.
        "reserved": ("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "240.0.0.0/4", "2001::/23"),
    }.items()
    for network in networks
)
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ISATAP_MARKS = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def internal_kind(text: str) -> str | None:
    """What kind of non-public address this is; None for a public one."""
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return _range_kind(address)
    # An IPv6 address that embeds an IPv4 address is classified by the embedded one.
    if address.ipv4_mapped or address.sixtofour or address in _NAT64:
        return _range_kind(address.sixtofour or _last_four_bytes(address))
    if kind := _range_kind(address):
        return kind
    if address not in _GLOBAL_UNICAST:
        return "reserved"
    if address.packed[8:12] in _ISATAP_MARKS:
        return _range_kind(_last_four_bytes(address))
    return None


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _range_kind(address: IPv4Address | IPv6Address) -> str | None:
    return next((kind for network, kind in _INTERNAL if address in network), None)


def _last_four_bytes(address: IPv6Address) -> IPv4Address:
    return IPv4Address(address.packed[-4:])
