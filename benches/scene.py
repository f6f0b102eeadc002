"""A gateway with a healthy agent, whose calls are timed while others make trouble."""

import json
import multiprocessing
import socket
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from rig import HERE, Gateway, Rig, expect, fetch, free_port

SECONDS = 5
BAD_AGENTS = [f"bad-{n}" for n in range(8)]


@dataclass
class Health:
    """What the healthy agent and the people met. Times are in milliseconds."""

    writes: list[float] = field(default_factory=list)
    longer_writes: list[float] = field(default_factory=list)
    approvals: list[float] = field(default_factory=list)
    freezes: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def approve(control: int, held: tuple[int, bytes]) -> str:
    call: str = json.loads(expect(403, held))["error"]["call"]
    digest = json.loads(expect(200, fetch(control, f"/v1/approvals/{call}", "lead")))["digest"]
    expect(200, fetch(control, f"/v1/approvals/{call}/approve", "lead", {"digest": digest}))
    return call


def keep_healthy(port: int, control: int, pipe: Connection) -> None:
    """It has a process of its own, so that the troublemakers' threads do not slow its clock."""

    def refund(amount: int) -> tuple[int, bytes]:
        return fetch(port, "/shop/checked", "other", {"order": uuid.uuid4().hex, "amount": amount})

    def longer_write() -> None:
        body = {"order": uuid.uuid4().hex, "amount": 1, "extra": {"text": "x" * 12_000}}
        expect(200, fetch(port, "/shop/payments", "other", body))

    def hold_and_approve() -> None:
        path = f"/_tillkeeper/calls/{approve(control, refund(24000))}"
        until(lambda: json.loads(expect(200, fetch(port, path, "other")))["state"] == "succeeded", 0.005)

    def freeze() -> None:
        made = json.loads(expect(200, fetch(control, "/v1/freezes", "ops", {"agent": "idle"})))
        expect(200, fetch(control, f"/v1/freezes/{made['id']}", "ops", method="DELETE"))

    health = Health()
    turn: list[tuple[Callable[[], object], list[float]]] = [(freeze, health.freezes)]
    turn += [(hold_and_approve, health.approvals)] + [(lambda: expect(200, refund(1)), health.writes)] * 5
    turn += [(longer_write, health.longer_writes)]
    while not (health.freezes and pipe.poll()):
        for work, times in turn:
            time.sleep(0.02)
            began = time.perf_counter()
            try:
                work()
            except (AssertionError, OSError) as error:
                health.failures.append(repr(error))
            times.append(1000 * (time.perf_counter() - began))
    pipe.send(health)


def until(holds: Callable[[], bool], pause: float = 0.1) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def flood(threads: int, request: Callable[[int], tuple[int, bytes]], seconds: float = SECONDS) -> str:
    """Repeats a request on each thread, and says how they were answered."""
    deadline = time.monotonic() + seconds

    def repeat(number: int) -> Counter[str]:
        answers: Counter[str] = Counter()
        while not answers or time.monotonic() < deadline:
            try:
                answers[str(request(number)[0])] += 1
            except OSError:
                answers["closed"] += 1
        return answers

    with ThreadPoolExecutor(threads) as pool:
        answers = sum(pool.map(repeat, range(threads)), Counter[str]())
    return ", ".join(f"{count:,} × {answer}" for answer, count in sorted(answers.items()))


class Scene:
    def __init__(self, rig: Rig, store: str | None = None, more_policy: object = None) -> None:
        self.rig, self.store, self.provider, self.health = rig, store, free_port(), Health()
        rig.start(self.provider, [sys.executable, str(HERE / "provider.py"), str(self.provider)])
        upstreams: dict[str, Any] = {
            name: {"url": f"http://127.0.0.1:{self.provider}/{name}"}
            for name in ("bank", "hung", "failing", "throttled", "wordy")
        }
        upstreams["adyen"] = {"url": f"http://127.0.0.1:{rig.upstream}", "pack": "adyen"}
        agents: dict[str, Any] = {name: {"accounts": ["Shop"]} for name in ("bot", "idle", *BAD_AGENTS)}
        agents["hasty"] = {"rate": "1/s"}
        files = {name: (HERE / name).read_text() for name in ("policy.yaml", "trouble.yaml")}
        # Adyen's refunds have no `order`.
        files["policy.yaml"] = files["policy.yaml"].replace("no-tests, for: ", "no-tests, for: checked_")
        self.gateway = Gateway(rig, more_policy, store, upstreams, agents, files)
        rig.callback(lambda: self.gateway.process.kill())

    @contextmanager
    def watched(self) -> Iterator[None]:
        ours, theirs = multiprocessing.Pipe()
        arguments = (self.gateway.port, self.gateway.control, theirs)
        multiprocessing.Process(target=keep_healthy, args=arguments, daemon=True).start()
        yield
        ours.send("stop")
        self.health = ours.recv()

    def pay(
        self, path: str, amount: int, extra: str = "{}", agent: str = "bot", order: str = ""
    ) -> tuple[int, bytes]:
        body = f'{{"order":"{order}{uuid.uuid4().hex}","amount":{amount},"extra":{extra}}}'
        return fetch(self.gateway.port, path, agent, body)

    def ask_and_never_read(self, path: str, agent: str = "bot", headers: str = "") -> None:
        connection = self.rig.enter_context(socket.create_connection(("127.0.0.1", self.gateway.port)))
        head = f"GET {path} HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {agent}\r\n{headers}\r\n"
        connection.sendall(head.encode())

    def approve_while_frozen(self, upstream: str, count: int) -> Callable[[], object]:
        """Returns what lifts the freeze."""
        control = self.gateway.control
        with ThreadPoolExecutor(16) as pool:
            holds = list(pool.map(lambda _: self.pay(f"/{upstream}/payments", 24000), range(count)))
            freeze = json.loads(expect(200, fetch(control, "/v1/freezes", "ops", {"upstream": upstream})))
            list(pool.map(lambda held: approve(control, held), holds))
        return lambda: expect(200, fetch(control, f"/v1/freezes/{freeze['id']}", "ops", method="DELETE"))

    def received(self, kind: str) -> int:
        return int(json.loads(fetch(self.provider, "/counts")[1]).get(kind, 0))
