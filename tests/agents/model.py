"""A model that follows a script, in the streaming formats of Anthropic, OpenAI and Google."""

import http.server
import itertools
import json
import re
from typing import NamedTuple

LAST_WORD = "FINISHED"
_USAGE = {"input_tokens": 1, "output_tokens": 1}


class Request(NamedTuple):
    host: str
    path: str
    headers: str
    body: str


class Model:
    """Answers with each of `calls` in turn, as (tool, arguments), and then with its last word."""

    def __init__(self):
        self.calls = []
        self.requests = []
        self.pages = {}  # other answers in JSON, by path
        self._ids = itertools.count()

    def __call__(self, connection):
        _Handler(connection, ("", 0), self)

    @property
    def heard(self):
        return "\n".join(request.body for request in self.requests)

    @property
    def results(self):
        """What the tools said, roughly, for a failed test to show."""
        pattern = r'(?:"function_call_output"|"tool_result"|"functionResponse").{0,600}'
        return "\n".join(dict.fromkeys(re.findall(pattern, self.heard)))

    def answer(self, path, body):
        """Return the events of a stream, or else one JSON value, or else None."""
        # Agents also ask for titles and the like, without tools.
        call = self.calls.pop(0) if self.calls and f'"{self.calls[0][0]}"' in body else None
        name = f"call_{next(self._ids)}"
        if path.endswith("/messages"):
            return _anthropic(name, call)
        if path.endswith("/responses"):
            return _openai(name, call)
        if path.endswith(":streamGenerateContent"):
            return [_google(call)]
        if path.endswith(":generateContent"):
            return _google(None)
        return self.pages.get(path)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode(errors="replace")
        path = self.path.partition("?")[0]
        self.server.requests.append(Request(self.headers["Host"], path, str(self.headers), body))
        answer = None if self.headers["Upgrade"] else self.server.answer(path, body)
        kind, text = "application/json", json.dumps(answer)
        if isinstance(answer, list):
            kind, text = "text/event-stream", "".join(map(_as_event, answer))
        self.send_response(426 if self.headers["Upgrade"] else 404 if answer is None else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *arguments):
        pass


def _as_event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _anthropic(name, call):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": LAST_WORD}
    if call:
        block = {"type": "tool_use", "id": name, "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": "mock"}
    ending = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": _USAGE},
        {"type": "message_stop"},
    ]


def _openai(name, call):
    content = [{"type": "output_text", "text": LAST_WORD}]
    item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
    if call:
        item = {"type": "function_call", "call_id": name, "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    response = {"id": f"resp_{name}", "usage": {**_USAGE, "total_tokens": 2}}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _google(call):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": LAST_WORD}
    return {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
