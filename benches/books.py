"""How long the dashboard, a month's report and a search take with a million calls stored."""

import json
import os
import sqlite3
import time
from contextlib import closing
from datetime import date, timedelta
from http.client import HTTPConnection
from statistics import median

from rig import Gateway, Rig, expect, fetch, row, wrk

CALLS, DAYS, TRIES, TARGET_MS = 1_000_000, 31, 9, 300
SLOTS_A_DAY = 96
AGENTS = [f"agent-{number}" for number in range(8)]
ADD_UP_AGAIN = """
    CREATE TEMP TABLE kinds AS SELECT * FROM totals GROUP BY kind;
    DELETE FROM totals;
    INSERT INTO totals
    SELECT p.slot, kind, figure, state, tool, action, agent, rules, deciders, roles, currency,
        count(*), 0, sum(minor), min(number), max(number)
    FROM postings p JOIN kinds USING (kind) GROUP BY p.slot, kind;
"""


def stored(gateway: Gateway) -> int:
    return gateway.recorded() + gateway.recorded("pending_approval")


def fill(gateway: Gateway) -> None:
    """Eight agents with two tools, whose calls are paid or held. The oldest call is the one to search for."""
    expect(200, fetch(gateway.port, "/shop/refunds", "bot", {"order": "Order-First", "amount": 1}))
    while stored(gateway) < CALLS:
        for agent in AGENTS:
            for kind, seconds in ("hold", 1), ("fact", 1), ("write", 3):
                if stored(gateway) < CALLS:
                    assert wrk(gateway.port, kind, seconds, token=agent).broken == 0


def deal_over_a_month(gateway: Gateway, first: date) -> int:
    """A release build has no clock to set, so each quarter of an hour is dealt some of every kind."""
    first_slot = (first - date(1970, 1, 1)).days * SLOTS_A_DAY
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "data/tillkeeper.db")) as store:
        store.execute("UPDATE postings SET slot = ? + number % ?", (first_slot, DAYS * SLOTS_A_DAY))
        store.executescript(ADD_UP_AGAIN)
        calls: int = store.execute("SELECT count(*) FROM calls").fetchone()[0]
    os.sync()
    gateway.start()
    return calls


def sign_in(gateway: Gateway, person: str) -> dict[str, str]:
    connection = HTTPConnection("127.0.0.1", gateway.control)
    connection.request("POST", "/login", f"token={person}")
    cookie = connection.getresponse().headers["set-cookie"].split(";")[0]
    return {"Cookie": cookie, "Authorization": f"Bearer {person}"}


def measure(gateway: Gateway, name: str, person: str, path: str, expected: str) -> None:
    headers, times = sign_in(gateway, person), []
    for _ in range(TRIES):
        began = time.perf_counter()
        connection = HTTPConnection("127.0.0.1", gateway.control, timeout=120)
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        body = reply.read().decode()
        times.append(1000 * (time.perf_counter() - began))
        assert reply.status == 200 and expected in body, (path, body)
    row(name, f"{median(times):.0f} ms", f"{max(times):.0f} ms", "Yes" if max(times) <= TARGET_MS else "No")


def books(rig: Rig) -> None:
    gateway = Gateway(rig, agents={agent: {} for agent in AGENTS})
    fill(gateway)
    measure_all(gateway)


def measure_all(gateway: Gateway) -> None:
    last = date.today() - timedelta(days=2)
    first = last - timedelta(days=DAYS - 1)
    calls = deal_over_a_month(gateway, first)
    total = json.loads(fetch(gateway.control, f"/v1/report?from={first}&to={last}", "ops")[1])["total"]
    assert total["paid"]["calls"] + total["waiting"]["calls"] == calls, "the report lacks calls"

    month = f"from={first}&to={last}&timezone=America/New_York"
    day = f"from={last}&to={last}"
    row(f"With {calls:,} calls", "Median", "Slowest", f"Within {TARGET_MS} ms")
    for name, person, path, expected in (
        ("The dashboard of the month", "ops", f"/dashboard?{month}", AGENTS[-1]),
        ("The same for a lead, who sees a part", "lead", f"/dashboard?{month}", 'id="partial"'),
        ("The month's report by day", "ops", f"/v1/report?{month}", str(last)),
        ("The same by rule", "ops", f"/v1/report?{month}&by=rule", "small"),
        ("Calls, with the total of all", "ops", "/calls", "paid_automatically"),
        ("The calls behind one day's figure", "ops", f"/calls?{day}&figure=paid", "19.99 USD"),
        ("A search for the oldest call", "ops", "/calls?find=%23order-first", "Order-First"),
        ("A search that finds nothing", "ops", "/calls?find=no-such-order", "Nothing matches"),
    ):
        measure(gateway, name, person, path, expected)
    seconds, megabytes, _ = gateway.timed("customer", "export", "nobody")
    row("`customer export`", f"{seconds:.0f} s", f"{megabytes:.0f} MB")
