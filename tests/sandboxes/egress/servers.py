"""The far side: web, git and proxy servers on loopback, and the CA that vouches for them."""

import gzip
import io
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
import zipfile
from collections import namedtuple
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.core.values import now

Request = namedtuple("Request", "method target headers body")
WHEEL = "greeting-1.0-py3-none-any.whl"
BLOCK = bytes(64 * 1024)


def issue_certificates(folder, hosts):
    """Writes a CA's certificate, and returns its path and a server's context for `hosts`."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))

    def certificate(subject, public_key, extension):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Test CA"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=public_key,
            serial_number=x509.random_serial_number(),
            not_valid_before=now() - timedelta(days=1),
            not_valid_after=now() + timedelta(days=1),
        )
        signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)

    names = x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts])
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    ca_file, server_file = folder / "ca.pem", folder / "server.pem"
    ca_file.write_bytes(certificate("Test CA", ca_key.public_key(), x509.BasicConstraints(True, 0)))
    server_file.write_bytes(private + certificate("Test server", key.public_key(), names))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_file)
    return ca_file, context


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler, context=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.context = context
        self.port = self.server_address[1]
        self.forget()

    def server_bind(self):
        # The inherited one looks up its own name.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def forget(self):
        self.connections = 0
        self.requests = []
        self.streamed = 0
        self.stream_ended = False

    def url(self, host, path=""):
        return f"{'https' if self.context else 'http'}://{host}:{self.port}{path}"

    def finish_request(self, request, address):
        self.connections += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.context:
            request = self.context.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, address)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, body=b"", status=200, **headers):
        self.begin(status, content_length=len(body), **headers)
        self.wfile.write(body)

    def begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()


class Site(Handler):
    """`/NAME/...?a=b` is answered by `page_NAME(a="b")`."""

    def handle_request(self):
        self.body = self.read_body()
        self.server.requests.append(Request(self.command, self.path, self.headers, self.body))
        self.route, _, self.query = self.path.partition("?")
        page = getattr(self, f"page_{self.route.split('/')[1]}", self.page_missing)
        page(**dict(parse_qsl(self.query)))

    do_GET = do_POST = do_PUT = do_TRACE = handle_request

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = bytearray()
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return bytes(body)

    def page_missing(self, **_):
        self.reply(b"no such page", 404)

    def page_hello(self, **_):
        self.reply(b"hello")

    def page_text(self, body, type, charset="utf-8"):
        self.reply(body.encode(charset), content_type=f"{type}; charset={charset}")

    def page_redirect(self, to):
        self.reply(status=302, location=to)

    def page_circle(self):
        self.page_redirect("/circle")

    def page_echo(self, coding=None):
        body = json.dumps(dict(self.headers)).encode()
        headers = {"x_seen": self.headers["Authorization"] or ""}
        if coding:
            body, headers["content_encoding"] = gzip.compress(body), coding
        self.reply(body, **headers)

    def page_bomb(self):
        self.reply(gzip.compress(b"a" * 2**20) * 300, content_encoding="gzip")

    def page_zeros(self, bytes):
        self.begin(content_length=bytes)
        try:
            for _ in range(int(bytes) // len(BLOCK)):
                self.wfile.write(BLOCK)
                self.server.streamed += len(BLOCK)
        finally:
            self.server.stream_ended = True

    def page_stall(self):
        """One event, and then silence until the client goes."""
        self.begin(content_type="text/event-stream", connection="close")
        self.wfile.write(b"data: first\n\n")
        with suppress(OSError):
            self.rfile.read(1)
        self.server.stream_ended = True

    def page_hangup(self):
        self.close_connection = True

    def page_socket(self):
        self.begin(101, upgrade="websocket", connection="Upgrade")
        self.wfile.write(self.rfile.readline().upper())
        self.close_connection = True

    def page_simple(self):
        if not self.route.endswith(".whl"):
            return self.reply(f'<a href="{WHEEL}">{WHEEL}</a>'.encode(), content_type="text/html")
        with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
            wheel.writestr("greeting.py", "TEXT = 'hello from a wheel'")
            info = "greeting-1.0.dist-info"
            wheel.writestr(
                f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
        return self.reply(content.getvalue())

    def page_git(self, **_):
        if self.headers["Authorization"] != self.server.git_authorization:
            return self.reply(status=401, www_authenticate='Basic realm="git"')
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.git_root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": self.route.removeprefix("/git"),
            "QUERY_STRING": self.query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        output = subprocess.check_output(["git", "http-backend"], input=self.body, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self.reply(body, int(headers.pop("Status", "200")[:3]), **headers)


class CompanyProxy(Handler):
    """Reaches only the tests' own servers: `server.routes` maps each target to one's port."""

    def do_CONNECT(self):
        self.server.requests.append(Request(self.command, self.path, self.headers, b""))
        self.close_connection = True
        if self.path not in self.server.routes:
            return self.reply(status=403)
        with socket.create_connection(("127.0.0.1", self.server.routes[self.path])) as far:
            self.begin()
            other = {far: self.connection, self.connection: far}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return None
                    other[source].sendall(data)

    def do_GET(self):
        self.server.requests.append(Request(self.command, self.path, self.headers, b""))
        self.reply(b"relayed")
