"""An outside system that counts the reports it is sent, and gives a receipt for each."""

import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPORTS_CONFIG = '[egress.hosts]\n"reports.test" = "127.0.0.1"\n'
REPORTS_SETTINGS = {
    "permissions": {"allow": ["Bash"], "ask": ["Bash(touch held:*)"]},
    "sandbox": {"network": {"allowedDomains": ["reports.test"]}},
}


class Reports(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received = []

    @property
    def counts(self):
        return Counter(self.received)

    def command(self, name):
        """Posts the report, and prints `receipt NAME`."""
        return f"curl -sS -X POST http://reports.test:{self.server_port}/{name}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        name = self.path.lstrip("/")
        self.server.received.append(name)
        body = f"receipt {name}\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def receiving_reports():
    with Reports() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
