"""A scripted model: a loopback server that speaks Anthropic's and OpenAI's protocols.

It is no model. Each request gets the script's next turn, and is kept for the test to read.
"""

import itertools
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_numbers = itertools.count()


@dataclass
class Use:
    """A tool call. `shell` stands for OpenAI's own shell tool."""

    name: str
    input: dict
    id: str = field(default_factory=lambda: f"call_{next(_numbers)}")


def use(name, /, **tool_input):
    return Use(name, tool_input)


def _anthropic(parts):
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "tool_use", "id": part.id, "name": part.name, "input": part.input}
        for part in parts
    ]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": "tool_use" if _uses(parts) else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def _uses(parts):
    return [part for part in parts if isinstance(part, Use)]


def _chat_message(parts):
    calls = [
        {
            "index": index,
            "id": part.id,
            "type": "function",
            "function": {"name": part.name, "arguments": json.dumps(part.input)},
        }
        for index, part in enumerate(_uses(parts))
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    return {"role": "assistant", "content": text or None, "tool_calls": calls or None}


def _chat_envelope(kind, **choice):
    choices = [{"index": 0, **choice}]
    return {"id": "chat", "object": kind, "created": 1, "model": "scripted", "choices": choices}


def _chat(parts):
    reason = "tool_calls" if _uses(parts) else "stop"
    return _chat_envelope("chat.completion", message=_chat_message(parts), finish_reason=reason)


def _chat_stream(parts):
    """Text and arguments each arrive in two pieces."""
    message = _chat_message(parts)
    text = message["content"] or ""
    deltas = [{"role": "assistant", "content": text[:3]}, {"content": text[3:]}]
    for call in message["tool_calls"] or ():
        name, arguments = call["function"].values()
        rest = {"index": call["index"], "function": {"arguments": arguments[5:]}}
        first = {**call, "function": {"name": name, "arguments": arguments[:5]}}
        deltas += [{"tool_calls": [first]}, {"tool_calls": [rest]}]
    kind, reason = "chat.completion.chunk", "tool_calls" if _uses(parts) else "stop"
    chunks = [_chat_envelope(kind, delta=delta) for delta in deltas]
    chunks.append(_chat_envelope(kind, delta={}, finish_reason=reason))
    return "".join(f"data: {line}\n\n" for line in (*map(json.dumps, chunks), "[DONE]"))


def _response_item(part):
    common = {"id": f"item_{next(_numbers)}", "status": "completed"}
    if isinstance(part, str):
        content = [{"type": "output_text", "text": part, "annotations": []}]
        return {**common, "type": "message", "role": "assistant", "content": content}
    common["call_id"] = part.id
    if part.name == "shell":
        local = {"type": "local"}
        return {**common, "type": "shell_call", "action": part.input, "environment": local}
    arguments = json.dumps(part.input)
    return {**common, "type": "function_call", "name": part.name, "arguments": arguments}


def _responses(parts):
    return {
        "id": f"resp_{next(_numbers)}",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "output": [_response_item(part) for part in parts],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


_PROTOCOLS = {"messages": _anthropic, "completions": _chat, "responses": _responses}


class ScriptedModel(ThreadingHTTPServer):
    """A turn is text, a `Use`, a list of those, or a function from the request to any of them."""

    def __init__(self, turns):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.turns = list(turns)
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def next_turn(self, request):
        self.requests.append(request)
        turn = self.turns.pop(0) if self.turns else None
        return turn(request) if callable(turn) else turn


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        turn = self.server.next_turn(request)
        parts = turn if isinstance(turn, list) else [turn]
        if turn is None:
            self._send(400, json.dumps({"error": {"message": "The script has ended."}}))
        elif request.get("stream"):
            self._send(200, _chat_stream(parts), "text/event-stream")
        else:
            protocol = _PROTOCOLS[self.path.partition("?")[0].rpartition("/")[2]]
            self._send(200, json.dumps(protocol(parts)))

    def _send(self, status, text, media_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def scripted_model(*turns):
    with ScriptedModel(turns) as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def results_in(request):
    """The tool results in a Chat Completions request, oldest first."""
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def tools_in(request):
    return {tool["function"]["name"] for tool in request.get("tools", ())}


def instructions_in(request):
    return "".join(each["content"] for each in request["messages"] if each["role"] == "system")
