"""The CA for TLS interception. Name constraints limit it to the hosts that have credentials."""

import ipaddress
import ssl
import tempfile
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gateway.core.errors import ConfigError
from gateway.core.values import now
from gateway.sandboxes.egress.addresses import is_address

CA_FILE = "egress-ca.pem"

_LIFETIME = timedelta(days=3650)
_RENEW_WITHIN = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)

Key = ec.EllipticCurvePrivateKey


class CertificateAuthority:
    """Stored on disk, because sandboxes that trust it outlive a restart of the gateway.

    The constructor blocks, so call it in a thread.
    """

    def __init__(self, state_dir: Path, hosts: Sequence[str]) -> None:
        self._state_dir = state_dir
        self._key, self.certificate = _load_or_create(state_dir / CA_FILE, _constraints(hosts))
        self.contexts = {host: self._server_context(host) for host in hosts}

    def _server_context(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        name = (
            x509.IPAddress(ipaddress.ip_address(host)) if is_address(host) else x509.DNSName(host)
        )
        expiry = self.certificate.not_valid_after_utc
        leaf = (
            _certificate(_name("Callgate egress proxy"), key, self._key, expiry, is_ca=False)
            .issuer_name(self.certificate.subject)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # The ssl module can load a key only from a file.
        with tempfile.NamedTemporaryFile(dir=self._state_dir) as file:
            file.write(_pem(key, leaf))
            file.flush()
            context.load_cert_chain(file.name)
        return context


def _load_or_create(path: Path, constraints: x509.NameConstraints) -> tuple[Key, x509.Certificate]:
    if path.exists():
        key, certificate = _load(path)
        current = certificate.not_valid_after_utc > now() + _RENEW_WITHIN
        if current and constraints in [extension.value for extension in certificate.extensions]:
            return key, certificate
    else:
        key = ec.generate_private_key(ec.SECP256R1())
    # The key and name are reused, so a running sandbox's copy of the old certificate still verifies
    # the hosts that it permitted.
    name = _name("Callgate egress CA")
    certificate = (
        _certificate(name, key, key, now() + _LIFETIME, is_ca=True)
        .issuer_name(name)
        .add_extension(constraints, critical=True)
        .sign(key, hashes.SHA256())
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(_pem(key, certificate))
    Path(file.name).replace(path)
    return key, certificate


def _load(path: Path) -> tuple[Key, x509.Certificate]:
    problem = ConfigError(f"{path} is not Callgate's CA. Remove it to have a new one created.")
    path.chmod(0o600)
    pem = path.read_bytes()
    try:
        key = serialization.load_pem_private_key(pem, password=None)
        certificate = x509.load_pem_x509_certificate(pem)
    except (ValueError, TypeError):
        raise problem from None
    if not isinstance(key, Key):
        raise problem
    return key, certificate


def _constraints(hosts: Sequence[str]) -> x509.NameConstraints:
    names = [x509.DNSName(host) for host in hosts if not is_address(host)]
    addresses = [x509.IPAddress(ipaddress.ip_network(host)) for host in hosts if is_address(host)]
    # A name type (DNS or IP) that the constraints omit is unrestricted, so both must appear.
    everywhere = [x509.IPAddress(ipaddress.ip_network(each)) for each in ("0.0.0.0/0", "::/0")]
    return x509.NameConstraints(
        permitted_subtrees=[*(names or [x509.DNSName("invalid")]), *addresses],
        excluded_subtrees=None if addresses else everywhere,
    )


def _certificate(
    subject: x509.Name, key: Key, signer: Key, expiry: datetime, *, is_ca: bool
) -> x509.CertificateBuilder:
    """A builder with every extension that RFC 5280 requires, since strict verifiers check."""
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now() - _CLOCK_SKEW)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer_id, critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _pem(key: Key, certificate: x509.Certificate) -> bytes:
    encoding = serialization.Encoding.PEM
    private = key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(encoding)
