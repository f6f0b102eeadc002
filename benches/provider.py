"""A provider with bad days. The argument is its port, and the start of a path says what goes wrong."""

import json
import sys
import threading
import time
from collections import Counter
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAKES_A_SECOND = 100
counts: Counter[str] = Counter()
by_second: Counter[int] = Counter()
lock = threading.Lock()


@cache
def large_order(kilobytes: int) -> bytes:
    junk = b",".join([b'{"a":1}'] * (kilobytes * 125))
    return b'{"junk":[' + junk + b'],"currency":"USD","total":50000}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def answer(self, status: int, body: bytes, headers: str = "", length: int = 0) -> None:
        head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{headers}"
        self.wfile.write(f"{head}content-length: {length or len(body)}\r\n\r\n".encode() + body)

    def do_GET(self) -> None:
        if self.path == "/counts":
            self.answer(200, json.dumps(counts).encode())
        elif self.path.startswith("/hung/"):
            self.answer(200, b" " * 8_000_000, length=16_000_000)
            time.sleep(60)
        else:
            # An order's id begins with its size.
            self.answer(200, large_order(int(self.path.split("/")[-1].split("-")[0])))

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        trouble, second = self.path.split("/")[1], int(time.monotonic())
        with lock:
            counts[trouble] += 1
            by_second[second] += 1
            is_over = trouble == "throttled" and by_second[second] > TAKES_A_SECOND
            counts["refused"] += is_over
        if trouble == "hung":
            time.sleep(60)
        elif is_over:
            self.answer(429, b"{}", "retry-after: 1\r\n")
        elif trouble == "failing":
            self.answer(500, b"{}")
        else:
            self.answer(200, large_order(15_000) if trouble == "wordy" else b"{}")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request: object, client_address: object) -> None:
        """The gateway hangs up on replies that it has no room for."""


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
