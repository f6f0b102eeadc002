#!/usr/bin/env python3
"""Measures the gateway beside nginx and haproxy, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from socket import create_server
from statistics import median

from books import books
from build import build
from counts import counts
from guided_build import guided_build
from neighbours import neighbours, tenfold
from replicas import distant, postgres
from rig import (
    ROUNDS,
    SECONDS,
    Gateway,
    Load,
    Rig,
    expect,
    fetch,
    milliseconds,
    missing_packages,
    row,
    spread,
    wrk,
)
from space import space
from stripe_refund import StripeGateway
from upgrade import upgrade


def refund(gateway: Gateway, amount: int, status: int, mount: str = "shop") -> bytes:
    return expect(
        status,
        fetch(gateway.port, f"/{mount}/refunds", "other", {"order": uuid.uuid4().hex, "amount": amount}),
    )


def approval(gateway: Gateway, mount: str = "shop") -> Callable[[], object]:
    path = "/v1/approvals/" + json.loads(refund(gateway, 24000, 403, mount))["error"]["call"]
    digest = json.loads(fetch(gateway.control, path, "lead")[1])["digest"]
    return lambda: expect(200, fetch(gateway.control, path + "/approve", "lead", {"digest": digest}))


def throughput(rig: Rig) -> None:
    nginx, haproxy, gateway, stripe = rig.nginx_proxy(), rig.haproxy(), Gateway(rig), StripeGateway(rig)
    row("Workload", "A second", "× nginx", "nginx, a second")
    contenders: list[tuple[str, str, Callable[[], Load]]] = [
        ("haproxy", "read", lambda: wrk(haproxy, "read", SECONDS)),
        ("Read", "read", lambda: gateway.load("read", SECONDS)),
        ("Write", "write", lambda: gateway.load("write", SECONDS)),
        ("Write with one fact", "write", lambda: gateway.load("fact", SECONDS)),
        ("Refund through the Stripe pack", "write", lambda: stripe.load("stripe", SECONDS)),
    ]
    for name, plain, load in contenders:
        rounds = [(wrk(nginx, plain, SECONDS).rate, load().rate) for _ in range(ROUNDS)]
        row(
            name,
            f"{median(ours for _, ours in rounds):,.0f}",
            spread([ours / theirs for theirs, ours in rounds]),
            f"{median(theirs for theirs, _ in rounds):,.0f}",
        )
    pairs = [(gateway.load("read", SECONDS).rate, gateway.load("mcp", SECONDS).rate) for _ in range(ROUNDS)]
    row(
        "Read over MCP",
        f"{median(mcp for _, mcp in pairs):,.0f}",
        spread([plain / mcp for plain, mcp in pairs]) + " × the cost of a read by proxy",
    )
    row("Peak memory", f"{gateway.megabytes():.0f} MB", f"{stripe.megabytes():.0f} MB with the Stripe pack")


def latency(rig: Rig) -> None:
    nginx, gateway = rig.nginx_proxy(), Gateway(rig)
    rounds = [
        (wrk(nginx, "read", 2, 1).median_us, gateway.load("read", 2, 1).median_us) for _ in range(ROUNDS)
    ]
    row(
        "Read, one connection",
        f"{median(ours for _, ours in rounds)} µs",
        spread([ours / theirs for theirs, ours in rounds]),
    )
    waits = []
    with create_server(("127.0.0.1", rig.stopwatch)) as upstream:
        for _ in range(50):
            approve = approval(gateway, "stopwatch")
            time.sleep(0.05)
            began = time.perf_counter()
            approve()
            with upstream.accept()[0] as connection:
                connection.recv(4096)
                waits.append(1000 * (time.perf_counter() - began))
                connection.sendall(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}")
    row("Approval to sending", f"{median(waits):.1f} ms")


def rules(rig: Rig) -> None:
    tools = {f"a{n}": {"upstream": "shop", "route": f"GET /a{n}/{{id}}"} for n in range(195)}
    more = [
        {"name": f"r{n}", "for": f"a{n % 195}", "when": f"args.id == '{n}'", "effect": "deny"}
        for n in range(993)
    ]
    few, many = Gateway(rig), Gateway(rig, {"version": 1, "tools": tools, "rules": more})
    ratios = [few.load("read", SECONDS).rate / many.load("read", SECONDS).rate for _ in range(ROUNDS)]
    row(
        "Cost of a read with 1,000 rules over 200 tools",
        spread(ratios) + " × with 7 rules",
        f"{many.megabytes():.0f} MB",
    )


def lists(rig: Rig) -> None:
    def with_list(entries: int) -> Gateway:
        rule = {"name": "listed", "for": "get_customer", "when": "args.id in lists.blocked", "effect": "deny"}
        more = {"version": 1, "lists": {"blocked": {"file": "blocked.csv", "column": "id"}}, "rules": [rule]}
        rows = "".join(f"blocked-{n}\n" for n in range(entries))
        gateway = Gateway(rig, more, files={"blocked.csv": "id\n" + rows})
        expect(403, fetch(gateway.port, f"/shop/customers/blocked-{entries - 1}", "bot"))
        return gateway

    few, many = with_list(100), with_list(100_000)
    ratios = [few.load("read", SECONDS).rate / many.load("read", SECONDS).rate for _ in range(ROUNDS)]
    row(
        "Cost of a read with a list of 100,000 entries",
        spread(ratios) + " × with 100",
        f"{many.megabytes():.0f} MB against {few.megabytes():.0f} MB",
    )


def replies(rig: Rig) -> None:
    for size in 1, 10:
        gateway = Gateway(rig)

        def read(port: int = gateway.port, path: str = f"/shop/files/{size}mb") -> None:
            assert b"zoe@" not in expect(200, fetch(port, path, "bot"))

        row(f"A {size} MB reply", f"{milliseconds(read, 15):.0f} ms", f"{gateway.megabytes():.0f} MB")


def inbox(gateway: Gateway) -> Callable[[], object]:
    connection = HTTPConnection("127.0.0.1", gateway.control)
    connection.request("POST", "/login", "token=lead")
    cookie = connection.getresponse().headers["set-cookie"].split(";")[0]

    def open_page() -> None:
        connection = HTTPConnection("127.0.0.1", gateway.control)
        connection.request("GET", "/", headers={"Cookie": cookie})
        assert connection.getresponse().read().count(b"240.00 USD</a>") == 50

    return open_page


def window(rig: Rig) -> None:
    few, many = Gateway(rig), Gateway(rig)
    milliseconds(lambda: refund(few, 1, 200), 100)
    while many.recorded() < 100_000:
        many.load("write", SECONDS)
    os.sync()
    compare(
        "One write, 100,000 calls in the window", lambda: refund(few, 1, 200), lambda: refund(many, 1, 200)
    )


def compare(name: str, on_small: Callable[[], object], on_large: Callable[[], object]) -> None:
    pairs = [(milliseconds(on_small, 40), milliseconds(on_large, 40)) for _ in range(ROUNDS)]
    ratios = [large / small for small, large in pairs]
    row(name, f"{median(large for _, large in pairs):.1f} ms", spread(ratios) + " × the smaller")


def growth(rig: Rig) -> None:
    small, large = Gateway(rig), Gateway(rig)
    row("Calls stored", "Waiting", "Store", "`audit verify`", "`policy backtest`")
    for gateway, size in (small, 100_000), (large, 1_000_000):
        for kind, event, count in (
            ("hold", "pending_approval", size // 10),
            ("write", "succeeded", size * 9 // 10),
        ):
            while (lacking := count - gateway.recorded(event)) > 0:
                gateway.load(kind, 1 + lacking // 20_000)
        waiting = gateway.recorded("pending_approval")
        calls = waiting + gateway.recorded()
        cells = [f"{gateway.stored() / calls:,.0f} B a call"]
        gateway.timed("audit", "export", "export")
        key = gateway.timed("audit", "keys")[2].decode().strip()
        for command, counted in (
            (("audit", "verify", "export", "--key", key), "records"),
            (("policy", "backtest"), "calls"),
        ):
            seconds, memory, output = gateway.timed(*command, "--json")
            cells.append(f"{json.loads(output)[counted] / seconds:,.0f} {counted} a second, {memory:.0f} MB")
        shutil.rmtree(gateway.folder / "export")
        row(f"{calls:,}", f"{waiting:,}", *cells)
    os.sync()
    compare("One write, larger store", lambda: refund(small, 1, 200), lambda: refund(large, 1, 200))
    compare("The inbox, larger store", inbox(small), inbox(large))
    ratios = [small.load("write", 2).rate / large.load("write", 2).rate for _ in range(ROUNDS)]
    row(
        "Cost of writes under load, larger store",
        spread(ratios) + " × the smaller",
        f"{large.megabytes():.0f} MB",
    )


def overload(rig: Rig) -> None:
    gateway = Gateway(rig)
    row(
        "640 connections",
        "A second",
        "Refused",
        "99% within",
        "Another agent's write",
        "An approval",
        "Peak memory",
    )
    for kind in "read", "write":
        approvals = [approval(gateway) for _ in range(20)]
        with ThreadPoolExecutor() as pool:
            flood = pool.submit(wrk, gateway.port, kind, 10, 640)
            time.sleep(1)
            others = [
                milliseconds(lambda: refund(gateway, 1, 200), 20),
                median(milliseconds(approve, 1) for approve in approvals),
            ]
            load = flood.result()
        assert load.broken == 0
        row(
            kind.title(),
            f"{load.rate:,.0f}",
            load.refused,
            *(f"{ms:.0f} ms" for ms in [load.p99_us / 1000, *others]),
            f"{gateway.megabytes():.0f} MB",
        )


def soak(rig: Rig) -> None:
    gateway = Gateway(rig)
    row("Minute", "Calls", "Memory", "WAL")
    with ThreadPoolExecutor() as pool:
        for minute in range(2, 21, 2):
            list(pool.map(lambda kind: gateway.load(kind, 120, 32, 50), ["read", "write"]))
            row(
                minute,
                f"{gateway.recorded():,}",
                f"{gateway.megabytes('VmRSS'):.0f} MB",
                f"{gateway.stored('*-wal') / 2**20:.0f} MB",
            )


def install_tools() -> None:
    missing = missing_packages("wrk", "nginx-light", "haproxy", "faketime", "valgrind", "time", "postgresql")
    if missing:
        as_root = ["sudo"] if os.geteuid() else []
        subprocess.run([*as_root, "apt-get", "install", "-y", "-qq", *missing], check=True)


def main() -> None:
    parts = {
        part.__name__: part
        for part in (
            throughput,
            latency,
            postgres,
            distant,
            space,
            counts,
            rules,
            lists,
            replies,
            overload,
            neighbours,
            tenfold,
            window,
            growth,
            books,
            soak,
            build,
            upgrade,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"any of {', '.join(parts)}; the default is all but the last three"
    )
    chosen = parser.parse_args().parts or list(parts)[:-3]
    if not set(chosen) <= set(parts):
        parser.error(f"a part is one of {', '.join(parts)}")
    install_tools()
    if "TILLKEEPER_BINARY" not in os.environ:
        guided_build()
    with tempfile.TemporaryFile(buffering=0) as file:

        def append() -> None:
            file.write(b"x" * 4096)
            os.fsync(file.fileno())

        print(f"fsync takes {milliseconds(append, 200):.2f} ms in {tempfile.gettempdir()}")
    for name in chosen:
        print(f"\n{name}")
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            parts[name](rig)


if __name__ == "__main__":
    main()
