import ssl
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.core.errors import ConfigError
from gateway.sandboxes.egress.ca import CA_FILE, CertificateAuthority
from gateway.sandboxes.egress.trust import client_context, load_roots, pem_bundle
from tests.sandboxes.egress.servers import issue_certificates


def shake_hands(trusted, server_context, host):
    context = client_context([trusted.certificate.public_bytes(Encoding.DER)])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(back, there, server_hostname=host)
    for side in (client, server_context.wrap_bio(there, back, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def test_the_ca_vouches_for_its_own_hosts_alone_and_outlives_a_restart(tmp_path):
    first = CertificateAuthority(tmp_path, ["git.test"])
    later = CertificateAuthority(tmp_path, ["git.test", "other.test", "11.0.0.2"])
    shake_hands(first, later.contexts["git.test"], "git.test")
    for host in ("other.test", "11.0.0.2"):
        shake_hands(later, later.contexts[host], host)
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            shake_hands(first, later.contexts[host], host)
    assert (tmp_path / CA_FILE).stat().st_mode & 0o777 == 0o600


def test_a_damaged_ca_file_stops_the_start(tmp_path):
    (tmp_path / CA_FILE).write_text("<<<<<<< HEAD")
    with pytest.raises(ConfigError, match="Remove it"):
        CertificateAuthority(tmp_path, ["git.test"])


def test_a_bundle_reads_the_same_as_windows_saves_it_and_lends_no_key(tmp_path):
    issue_certificates(tmp_path, ["git.test"])
    clean, saved = tmp_path / "server.pem", tmp_path / "saved.pem"
    saved.write_text(clean.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_roots(saved) == load_roots(clean) != load_roots(None)
    assert b"PRIVATE KEY" not in pem_bundle(load_roots(saved))
    saved.write_text(clean.read_text(), encoding="utf-16")
    with pytest.raises(ConfigError, match="must be PEM, in ASCII"):
        load_roots(saved)
