"""An HTTP server on loopback that keeps what is posted to it, and answers as a test says."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.gateway import eventually

SECRET = "whsec_" + "c2VjcmV0IG9mIHRoZSB0ZXN0cycgb3du"


@dataclass(frozen=True)
class Post:
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        post = Post(self.path, headers, body, time.time())
        reply = self.server.reply
        self.server.posts.append(post)
        status, headers, content = reply(post)
        content = json.dumps(content).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {**headers, "content-length": len(content)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`reply` takes a Post, and gives a status, headers and JSON."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []
        self.answer_with(200)

    def answer_with(self, status, headers=None, content=None):
        self.reply = lambda post: (status, headers or {}, content)

    def about(self, call, kind=None):
        return [
            post
            for post in self.posts
            if post.json["data"]["call_id"] == call["id"] and kind in (None, post.json["type"])
        ]

    def told(self, call, kind):
        """The data of the first such message, once it has come."""
        return eventually(lambda: self.about(call, kind))[0].json["data"]


@contextmanager
def running_receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
