"""A loopback server of the OpenAI chat API, whose every reply a test can script."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from typing import NamedTuple

from manyvote.jobs.sample import Prompt
from manyvote.jobs.spec.sections.decoding import SamplingSpec
from manyvote.workers.engines.protocol import Request, Settings

KEY = "sk-not-a-real-key"
KEEP_ALIVE = b": keep-alive\n\n"
FOR_EVER = 1000.0


class Refusal(NamedTuple):
    status: int
    message: str = f"no, {KEY}"
    code: str | None = None
    retry_after: float | None = None


def chats(count, text="Hello"):
    prompt = Prompt(0, "q", None, None, [{"role": "user", "content": text}])
    return [Request(prompt, Settings(SamplingSpec(), 10), index, index) for index in range(count)]


def is_probe(body):
    return "Say hello." in str(body)


def token(piece, logprob=-0.5, others=None, part="content"):
    """A chunk. By default the token is the likelier of two."""
    piece = piece if isinstance(piece, bytes) else piece.encode()

    def entry(piece, logprob):
        return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": logprob}

    top = [
        entry(*pair)
        for pair in ({b"x": -3.0, piece: logprob} if others is None else others).items()
    ]
    scored = {part: [entry(piece, logprob) | {"top_logprobs": top}]}
    return {"choices": [{"delta": {part: piece.decode(errors="ignore")}, "logprobs": scored}]}


def text(words, part="content"):
    return {"choices": [{"delta": {part: words}}]}


def end(reason="stop"):
    return {"choices": [{"delta": {}, "finish_reason": reason}]}


USUAL = [token("4\u2028"), token("2"), end()]


class Server(ThreadingHTTPServer):
    """It plays `script`, and then what `reply` makes of each body; None is the usual reply.

    A reply is a `Refusal`, or a stream of chunks, raw bytes, and seconds to be silent for.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script, self.reply, self.models = [], lambda body: None, None
        self.bodies, self.paths, self.arrivals = [], [], []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.bodies.append(body)
        server.paths.append(self.path)
        server.arrivals.append(monotonic())
        reply = (server.script.pop(0) if server.script else server.reply(body)) or USUAL
        with suppress(ConnectionError):
            (self._refuse if isinstance(reply, Refusal) else self._stream)(reply)

    def do_GET(self):
        if not self.server.models:
            return self._refuse(Refusal(404))
        return self._stream([json.dumps({"data": self.server.models}).encode()])

    def _refuse(self, refusal):
        self.send_response(refusal.status)
        if refusal.retry_after:
            self.send_header("Retry-After", str(refusal.retry_after))
        self.end_headers()
        error = {"message": refusal.message, "code": refusal.code}
        self.wfile.write(json.dumps({"error": error}).encode())

    def _stream(self, items):
        self.send_response(200)
        self.end_headers()
        for item in items:
            if isinstance(item, dict):
                self.wfile.write(f"data: {json.dumps(item, ensure_ascii=False)}\r\n\r\n".encode())
            elif isinstance(item, bytes):
                self.wfile.write(item)
            elif self.server.closed.wait(item):
                return

    def log_message(self, *_):
        pass
