"""How long the upgrade of a million calls from format 1 takes, on SQLite."""

import json
import os
import time
from pathlib import Path

from build import FIRST_RELEASE, install
from rig import BINARY, Gateway, Rig, expect, fetch, row

CALLS = 1_000_000


def first_release(folder: Path) -> str:
    if "TILLKEEPER_FIRST_RELEASE" in os.environ:
        return os.environ["TILLKEEPER_FIRST_RELEASE"]
    install(FIRST_RELEASE, folder)
    return str(folder / "bin/tillkeeper")


def upgrade(rig: Rig) -> None:
    gateway = Gateway(rig, binary=first_release(rig.folder / "first"))
    reads = gateway.recorded()
    oldest = {"order": "the-oldest", "amount": 1}
    expect(200, fetch(gateway.port, "/shop/refunds", "bot", oldest))
    gateway.load("hold", 2)
    while gateway.recorded() < CALLS:
        gateway.load("write", 5)
    paid, waiting = gateway.recorded() - reads, gateway.recorded("pending_approval")
    gateway.stop()
    os.sync()

    gateway.binary = BINARY
    seconds, memory, _ = gateway.timed("migrate")
    row(
        f"`migrate`, with {paid:,} calls paid and {waiting:,} waiting", f"{seconds:.0f} s", f"{memory:.0f} MB"
    )
    began = time.perf_counter()
    gateway.start()
    # Until the limit has counted its window again, a write is told to try later.
    while (reply := fetch(gateway.port, "/shop/refunds", "bot", {"order": "new", "amount": 1}))[0] == 503:
        assert time.perf_counter() - began < 3600, reply
    expect(200, reply)
    row("From the start to the first write", f"{time.perf_counter() - began:.0f} s")

    assert b'"duplicate"' in expect(403, fetch(gateway.port, "/shop/refunds", "bot", oldest))
    newest = json.loads(expect(200, fetch(gateway.control, "/v1/calls?state=succeeded&limit=1", "ops")))
    call = json.loads(expect(200, fetch(gateway.control, f"/v1/calls/{newest['data'][0]['id']}", "ops")))
    assert call["limits"][0]["count"] >= paid, call["limits"]
