"""The root certificates that the gateway and its sandboxes trust. These functions block."""

import base64
import re
import ssl
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from gateway.core.errors import ConfigError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)


def load_roots(ca_bundle: Path | None) -> list[bytes]:
    """Mozilla's roots, the machine's (or SSL_CERT_FILE's) and the operator's, as DER."""
    ordinary = (certifi.where(), ssl.get_default_verify_paths().cafile)
    roots = [root for path in ordinary if path for root in _certificates(Path(path))]
    if ca_bundle:
        if not (own := _certificates(ca_bundle)):
            raise ConfigError(
                f"egress.ca_bundle: {ca_bundle} holds no certificate. It must be PEM, in ASCII."
            )
        roots += own
    return list(dict.fromkeys(roots))


def _certificates(path: Path) -> list[bytes]:
    """Only the file's certificates, so that a key in the same file never reaches a sandbox."""
    try:
        return [base64.b64decode(body) for body in _CERTIFICATE.findall(path.read_bytes())]
    except OSError as error:
        raise ConfigError(f"The CA bundle {path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise ConfigError(f"The CA bundle {path} holds a damaged certificate.") from None


def client_context(roots: Sequence[bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    # An operator's bundle often holds only the intermediate CA that signs internal hosts.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(cadata=pem_bundle(roots).decode())
    except ssl.SSLError:
        raise ConfigError(
            "egress.ca_bundle or SSL_CERT_FILE holds a damaged certificate."
        ) from None
    return context


def pem_bundle(roots: Sequence[bytes]) -> bytes:
    return "".join(ssl.DER_cert_to_PEM_cert(root) for root in roots).encode()


def java_truststore(roots: Sequence[bytes]) -> bytes:
    entries = []
    # A few old public roots break RFC 5280, which cryptography warns of or refuses.
    with warnings.catch_warnings(action="ignore"):
        for number, root in enumerate(roots):
            with suppress(ValueError):
                certificate = x509.load_der_x509_certificate(root)
                entries.append(pkcs12.PKCS12Certificate(certificate, b"root-%d" % number))
        return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())
