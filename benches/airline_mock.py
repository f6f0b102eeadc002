"""Stands in for the airline. It looks up a booking, a user or a flight on a date, and joins nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from airline_records import BENCHMARK_NOW, Record, Records
from airline_runs import Call, to_json


class Airline(ThreadingHTTPServer):
    request_queue_size = 128  # the gateway reads all of a customer's flights at once

    def __init__(self, records: Records) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.records = records
        self.replaying: Call | None = None
        self.received: list[Call | None] = []  # for each write that arrived, the call being replayed

    def look_up(self, path: str) -> Record:
        match [unquote(part) for part in path.split("/")[1:]]:
            case ["reservations", name]:
                booking = self.records.bookings[name]
                return booking | {"created_at": on_the_real_clock(booking["created_at"])}
            case ["users", name]:
                return self.records.users[name]
            case ["flights", number, date]:
                return self.records.flight(number, date)
        raise KeyError(path)


def on_the_real_clock(time: str) -> str:
    """The benchmark's clock stands still and the gateway's does not, so a time keeps its age.

    This is worked out at each look-up. However long a replay takes, an age is off by less than one call
    takes, and always to the younger side: a booking of exactly 24 hours is within 24 hours.
    """
    age = datetime.fromisoformat(BENCHMARK_NOW) - datetime.fromisoformat(time)
    return (datetime.now(UTC) - age).isoformat()


class Handler(BaseHTTPRequestHandler):
    server: Airline

    def do_GET(self) -> None:
        try:
            self.reply(200, self.server.look_up(self.path))
        except KeyError:
            self.reply(404, {"error": "not found"})

    def do_POST(self) -> None:
        """Only answers. The replay applies each write to the records, whether or not it arrives."""
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = self.server.replaying
        self.server.received.append(call)
        # The gateway must learn that a write failed, or it would take the next try for a duplicate.
        if call is None or call.failed:
            self.reply(400, {"error": "refused"})
        else:
            self.reply(200, {"done": True})

    def reply(self, status: int, document: Record) -> None:
        body = to_json(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def running_airline(records: Records) -> Iterator[Airline]:
    with Airline(records) as airline:
        threading.Thread(target=airline.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield airline
        finally:
            airline.shutdown()
