"""What a write takes of the disk, and what it leaves there once it has been erased and pruned."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from rig import Gateway, Rig, Server, expect, fetch, row
from stripe_refund import StripeGateway

CALLS, CYCLES = 30_000, 3
ERASED_WITHIN_SECONDS = 300


def query(server: Server, sql: str) -> int:
    with closing(sqlite3.connect(server.folder / "data/tillkeeper.db")) as store:
        return int(store.execute(sql).fetchone()[0])


def write_many(server: Server, kind: str) -> tuple[int, int]:
    """Gives how many bytes the file has grown by, and for how many calls."""
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    size_before, calls_before = query(server, size), server.recorded()
    while server.recorded() - calls_before < CALLS:
        server.load(kind, 1)
    return query(server, size) - size_before, server.recorded() - calls_before


def erase_and_prune(gateway: Gateway, days_ahead: int) -> None:
    """A release build has no clock to set, so it is started again under a false one."""
    gateway.stop()
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    gateway.environment |= {
        "LD_PRELOAD": str(library),
        "FAKETIME": f"+{days_ahead}d",
        "DONT_FAKE_MONOTONIC": "1",
    }
    last_call = query(gateway, "SELECT max(number) FROM calls")
    last_record = query(gateway, "SELECT max(position) FROM records")
    gateway.start()
    # Until a call has come, a process that has just begun does not believe such a clock.
    expect(200, fetch(gateway.port, "/shop/refunds", "bot", {"order": f"day-{days_ahead}", "amount": 1}))
    gateway.stop()
    gateway.start()
    left = (
        f"SELECT (SELECT count(*) FROM calls WHERE number = {last_call} AND erased < 2)"
        f" + (SELECT count(sealed) FROM records WHERE position BETWEEN {last_record - 100} AND {last_record})"
    )
    give_up_at = time.monotonic() + ERASED_WITHIN_SECONDS
    while query(gateway, left):
        assert time.monotonic() < give_up_at, "retention did not erase the calls"
        time.sleep(1)
    gateway.timed("audit", "export", "export")
    gateway.timed("audit", "prune", "export")
    shutil.rmtree(gateway.folder / "export")


def space(rig: Rig) -> None:
    grown, calls = write_many(StripeGateway(rig), "stripe")
    row("A refund through the Stripe pack", f"{grown / calls:,.0f} B")
    gateway = Gateway(rig, settings={"retention": {"requests": "1d", "details": "2d"}})
    grown, calls = write_many(gateway, "write")
    whole = grown / calls
    row("A write with a 1 KB reply", f"{whole:,.0f} B")

    erased = 0
    for cycle in range(1, CYCLES + 1):
        erase_and_prune(gateway, 3 * cycle)
        erased += calls
        more, calls = write_many(gateway, "write")
        grown += more
    # The last cycle's calls are whole. All else that the file has grown by is what the others have left.
    left = (grown - calls * whole) / erased
    row("What it leaves after erasing and pruning", f"{left:,.0f} B", f"{left / whole:.1%}")
