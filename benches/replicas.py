"""Replicas on PostgreSQL: near it, and far from it."""

import re
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from urllib.parse import urlsplit

from rig import HERE, ROUNDS, SECONDS, Gateway, Rig, expect, fetch, free_port, milliseconds, row, spread

DISTANCE_MS = 20
# So far that nothing but the trips counts.
COUNTING_DISTANCE_MS = 100


def writes(replicas: list[Gateway], connections: int) -> float:
    """How many a second they make together, each with this many connections."""
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(lambda replica: replica.load("write", SECONDS, connections).rate, replicas))


def postgres(rig: Rig) -> None:
    url, programs = rig.postgres()
    subprocess.run([programs / "psql", "-qc", "CREATE TABLE one AS SELECT 0 AS n", url], check=True)
    (script := rig.folder / "one.sql").write_text("BEGIN;\nUPDATE one SET n = n + 1;\nCOMMIT;\n")
    replicas, rounds = [Gateway(rig, store=url) for _ in range(2)], []
    for _ in range(ROUNDS):
        report = subprocess.check_output(
            [programs / "pgbench", "-n", "-c32", f"-T{SECONDS}", "-f", script, url], text=True
        )
        rounds.append((float(re.findall(r"tps = ([\d.]+)", report)[0]), writes(replicas, 32)))
    row(
        "Write on PostgreSQL, two replicas",
        f"{median(ours for _, ours in rounds):,.0f}",
        spread([ours / theirs for theirs, ours in rounds]) + " × pgbench",
        f"{max(replica.megabytes() for replica in replicas):.0f} MB",
    )


def behind_relay(rig: Rig, url: str, round_trip_ms: int) -> str:
    port, own_port = free_port(), urlsplit(url).port
    rig.start(port, [sys.executable, str(HERE / "relay.py"), *map(str, (port, own_port, round_trip_ms))])
    return url.replace(f":{own_port}/", f":{port}/")


def round_trips(rig: Rig, url: str) -> None:
    gateway = Gateway(rig, store=behind_relay(rig, url, COUNTING_DISTANCE_MS))

    def write() -> None:
        expect(200, fetch(gateway.port, "/shop/checked", "bot", {"order": uuid.uuid4().hex, "amount": 1}))

    # A statement's first run takes a trip more, to prepare it.
    milliseconds(write, 8)
    trips = []
    for _ in range(3 * ROUNDS):
        time.sleep(0.1)
        trips.append(milliseconds(write, 1) / COUNTING_DISTANCE_MS)
    row("Round trips for a lone write with a fact", spread(trips))
    gateway.stop()


def distant(rig: Rig) -> None:
    url, _ = rig.postgres()
    Gateway(rig, store=url).stop()
    round_trips(rig, url)
    far = behind_relay(rig, url, DISTANCE_MS)
    replicas = [Gateway(rig, store=far) for _ in range(3)]
    writes(replicas, 64)
    rounds = [(writes(replicas[:1], 64), writes(replicas, 64), writes(replicas, 21)) for _ in range(ROUNDS)]
    row(f"One replica, {DISTANCE_MS} ms away", f"{median(one for one, _, _ in rounds):,.0f}")
    for name, column in ("Three, with 64 connections each", 1), ("Three, with 63 between them", 2):
        row(
            name,
            f"{median(rates[column] for rates in rounds):,.0f}",
            spread([rates[column] / rates[0] for rates in rounds]) + " × one",
        )
