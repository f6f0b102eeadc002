"""Runs the real binary with config/airline.yaml, and asks it for verdicts."""

import base64
import json
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from airline_runs import Call, ReplayError, to_json

ROOT = Path(__file__).resolve().parent.parent
# The gateway's refusals. Any other error says nothing about the call, and must not count as a stop.
REFUSALS = ("denied", "duplicate", "limit_exceeded", "invalid_request", "too_large")


@dataclass
class Decision:
    verdict: str  # allow, hold or deny
    reason: str


@dataclass
class Gateway:
    address: str
    token: str

    def decide(self, call: Call) -> Decision:
        status, reply = self.post(f"/_tillkeeper/tools/{call.tool}", to_json(call.arguments))
        if status == 200 and reply.get("state") == ("failed" if call.failed else "succeeded"):
            return Decision("allow", "")
        if status == 202 and reply.get("state") == "pending_approval":
            self.withdraw(reply["id"])
            return Decision("hold", " ".join(reply["reasons"]))
        error = reply.get("error") or {}
        if 400 <= status < 500 and error.get("code") in REFUSALS:
            return Decision("deny", error["message"])
        raise ReplayError(f"the gateway gave no verdict on {call.tool}: {status} {json.dumps(reply)}")

    def withdraw(self, call_id: str) -> None:
        """Nobody answers a hold here. Left open, it would decide the verdict on a later call."""
        status, reply = self.post(f"/_tillkeeper/calls/{call_id}/cancel", "{}")
        if status != 200:
            raise ReplayError(f"the gateway did not withdraw a held call: {status} {json.dumps(reply)}")

    def post(self, path: str, body: str) -> tuple[int, Any]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            with closing(HTTPConnection(self.address, timeout=60)) as connection:
                connection.request("POST", path, body, headers)
                reply = connection.getresponse()
                return reply.status, json.load(reply)
        except (OSError, HTTPException, ValueError) as error:
            raise ReplayError(f"the gateway did not answer {path}: {error}") from error


def configuration(airline_port: int, token: str) -> str:
    """The example's own file, with free ports, a store beside it and a token that is known."""
    text = (ROOT / "config/airline.yaml").read_text()
    changes = {
        "127.0.0.1:8080": "127.0.0.1:0",
        "127.0.0.1:8081": "127.0.0.1:0",
        "127.0.0.1:9000": f"127.0.0.1:{airline_port}",
        "../data/airline.db": "airline.db",
        "../policies/airline": json.dumps(str(ROOT / "policies/airline")),
        "1" * 64: sha256(token.encode()).hexdigest(),
    }
    for old, new in changes.items():
        if text.count(old) != 1:
            raise ReplayError(f"config/airline.yaml must have {old} once, for the replay to replace it")
        text = text.replace(old, new)
    return text


@contextmanager
def running_gateway(binary: Path, airline_port: int) -> Iterator[Gateway]:
    """Each has a store of its own, so that no run remembers another."""
    token = "tk_" + secrets.token_hex(24)
    # Nothing is inherited: a DATABASE_URL of the caller's would be used.
    environment = {
        "TILLKEEPER_MASTER_KEY": base64.b64encode(secrets.token_bytes(32)).decode(),
        "AIRLINE_KEY": secrets.token_hex(16),
    }
    with tempfile.TemporaryDirectory(prefix="tillkeeper-replay-") as folder:
        config, log = Path(folder, "airline.yaml"), Path(folder, "log")
        config.write_text(configuration(airline_port, token))
        command = [str(binary), "serve", "--config", str(config)]
        try:
            with log.open("w") as errors:
                process = subprocess.Popen(
                    command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
                )
        except OSError as error:
            raise ReplayError(f"cannot run {binary}: {error.strerror}") from error
        with process:
            try:
                assert process.stdout
                # Its first line has the address of the agents' listener.
                _, found, address = process.stdout.readline().partition("http://")
                if not found:
                    raise ReplayError(f"{binary} did not start:\n{log.read_text()}")
                yield Gateway(address.split()[0], token)
            finally:
                process.kill()  # its store is thrown away, so there is nothing to finish
