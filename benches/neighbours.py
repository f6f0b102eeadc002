"""Bad neighbours. Each kind of trouble gets a new gateway, and returns what the troublemaker met."""

import json
import os
import resource
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from rig import Rig, expect, fetch, row, wrk
from scene import BAD_AGENTS, SECONDS, Scene, flood, until

MAX_MEGABYTES = 512
ONE_MORE_TOOL = {
    "upstream": "shop",
    "route": "POST /anew",
    "action": "refund",
    "args": {"properties": {"amount": {"type": "integer"}}},
    "amount": {"value": "args.amount", "currency": "USD", "unit": "minor"},
}


def small_objects(lists: int = 120) -> str:
    """8 KB for each list."""
    return json.dumps({"lists": [[{"a": 1}] * 1000] * lists}, separators=(",", ":"))


def quiet(scene: Scene) -> str:
    with scene.watched():
        time.sleep(SECONDS)
    return ""


def adyen_hold(scene: Scene, extra: str) -> tuple[int, bytes]:
    body = (
        f'{{"merchantAccount":"Shop","amount":{{"value":24000,"currency":"USD"}},"applicationInfo":{extra}}}'
    )
    return fetch(scene.gateway.port, f"/adyen/v72/payments/{uuid.uuid4().hex}/refunds", "bot", body)


def large_holds_expire_while_stopped(scene: Scene) -> str:
    for _ in range(20):
        expect(403, adyen_hold(scene, small_objects()))
    assert scene.gateway.metric("calls_waiting") == 20
    scene.gateway.stop()
    time.sleep(20)
    scene.gateway.start()
    with scene.watched():
        until(lambda: scene.gateway.recorded("expired") == 20)
        time.sleep(1)
    assert scene.gateway.megabytes() < 256
    return "20 expired"


def large_requests(scene: Scene) -> str:
    extra = small_objects()
    with scene.watched():
        return flood(16, lambda _: adyen_hold(scene, extra))


def large_facts(scene: Scene) -> str:
    with scene.watched():
        return flood(16, lambda _: scene.pay("/bank/checked", 1, order="15000-"))


def unread_replies(scene: Scene) -> str:
    with scene.watched():
        for _ in range(120):
            scene.ask_and_never_read("/shop/files/10mb")
        time.sleep(SECONDS)
    return ""


def stalled_reads(scene: Scene) -> str:
    with scene.watched():
        for _ in range(16):
            scene.ask_and_never_read("/hung/files/1")
        time.sleep(SECONDS)
    return ""


def flood_past_a_rate(scene: Scene) -> str:
    with scene.watched():
        load = wrk(scene.gateway.port, "write", SECONDS, token="hasty")
    records = fetch(scene.gateway.control, "/v1/audit?event=call.refused&limit=500", "ops")[1]
    return f"{load.refused:,} refused, in {len(json.loads(records)['data'])} records"


def large_denied_requests(scene: Scene) -> str:
    extra = json.dumps({"text": "x" * 1_000_000})
    with scene.watched():
        for _ in range(100):
            expect(403, scene.pay("/bank/payments", 1_000_000, extra))
    return f"the store and its log take {scene.gateway.stored('*.db*') / 2**20:.0f} MB"


def pairwise_rule(scene: Scene) -> str:
    extra = json.dumps({"ids": list(range(1000))})
    with scene.watched():
        return flood(64, lambda _: scene.pay("/bank/pairwise", 1, extra))


def waiters(scene: Scene, count: int = 4096) -> str:
    call = json.loads(scene.pay("/bank/payments", 24000)[1])["error"]["call"]
    with scene.watched():
        for _ in range(count):
            scene.ask_and_never_read(f"/_tillkeeper/calls/{call}", headers="Prefer: wait=60\r\n")
        time.sleep(SECONDS)
    return ""


def lists(scene: Scene) -> str:
    scene.gateway.load("write", 2)
    with scene.watched():
        return flood(64, lambda _: fetch(scene.gateway.port, "/_tillkeeper/calls?limit=500", "bot"))


def backlog_on_a_hung_provider(scene: Scene) -> str:
    lift = scene.approve_while_frozen("hung", 400)
    with scene.watched():
        lift()
        time.sleep(SECONDS)
    return f"{scene.received('hung')} sent"


def failing_provider(scene: Scene) -> str:
    with scene.watched():
        return flood(1, lambda _: scene.pay("/failing/payments", 1), 4)


def backlog_meets_retry_after(scene: Scene) -> str:
    def bytes_written() -> int:
        return int(Path(f"/proc/{scene.gateway.process.pid}/io").read_text().split("wchar:")[1].split()[0])

    lift = scene.approve_while_frozen("throttled", 5000)
    time.sleep(3)
    before = bytes_written()
    time.sleep(3)
    idle = (bytes_written() - before) // 3
    with scene.watched():
        began = time.monotonic()
        lift()
        paid = 0
        for _ in range(60):
            paid += scene.pay("/throttled/payments", 1, agent="bad-0")[0] == 200
            time.sleep(0.5)
        until(lambda: scene.received("throttled") - scene.received("refused") == 5000 + paid)
    return (
        f"frozen, it writes {idle:,} bytes a second; paid in {time.monotonic() - began:.0f} s, "
        f"with {scene.received('refused')} refusals; {paid} of another agent's 60 were paid"
    )


def unread_log(scene: Scene) -> str:
    scene.gateway.stop()
    scene.gateway.environment.update(TILLKEEPER_LOG="info", TILLKEEPER_LOG_FORMAT="json")
    scene.gateway.start(stderr=subprocess.PIPE)
    with scene.watched():
        scene.gateway.load("write", SECONDS, 8)
    return f"{scene.gateway.metric('log_lines_dropped_total'):,} lines dropped"


def longer_window(scene: Scene) -> str:
    while scene.gateway.recorded() < 60_000:
        scene.gateway.load("write", 2)
    policy = scene.gateway.folder / "policies/policy.yaml"
    with scene.watched():
        policy.write_text(policy.read_text().replace("24h", "25h"))
        until(lambda: scene.gateway.metric("calls_uncounted") > 0)
        until(lambda: scene.gateway.metric("calls_uncounted") == 0)
    assert max(scene.health.writes) < 1000
    return ""


def new_limit_on_another_agent(scene: Scene) -> str:
    while scene.gateway.recorded() < 60_000:
        scene.gateway.load("write", 2)
    limit = {"name": "new", "for": "refund", "when": "agent.name == 'bot'", "window": "24h"}
    policy = {"version": 1, "limits": [{**limit, "count": 1_000_000, "effect": "deny"}]}
    with scene.watched():
        (scene.gateway.folder / "policies/more.yaml").write_text(json.dumps(policy))
        until(lambda: scene.gateway.metric("calls_uncounted") > 0)
        began = time.monotonic()
        expect(200, fetch(scene.gateway.port, "/shop/refunds", "bot", {"order": "o-1", "amount": 1}))
        return f"its write waits {time.monotonic() - began:.1f} s for the count"


def all_that_is_large_from_eight_agents(scene: Scene) -> str:
    extra = small_objects()

    def something_large(number: int) -> tuple[int, bytes]:
        agent, kind = BAD_AGENTS[number % 8], number // 8 % 4
        if kind == 0:
            return scene.pay("/bank/checked", 1, agent=agent, order="15000-")
        if kind == 1:
            return scene.pay("/wordy/payments", 1, agent=agent)
        return scene.pay("/bank/payments", 1 if kind == 2 else 24000, extra, agent)

    with scene.watched():
        for agent in BAD_AGENTS * 440:
            scene.ask_and_never_read("/shop/customers/c-1", agent)
        for agent in BAD_AGENTS * 8:
            scene.ask_and_never_read("/shop/files/10mb", agent)
            scene.ask_and_never_read("/hung/files/1", agent)
        return flood(256, something_large, 4 * SECONDS)


def waiters_on_postgres(scene: Scene) -> str:
    return waiters(scene, 600)


def other_files_on_postgres(scene: Scene) -> str:
    scene.gateway.load("write", 2)
    other = Scene(scene.rig, scene.store, {"version": 1, "tools": {"refund_anew": ONE_MORE_TOOL}})
    with scene.watched():
        return f"{other.gateway.load('fact', SECONDS, 16).replies:,} paid"


def stalled_replica_on_postgres(scene: Scene) -> str:
    other = Scene(scene.rig, scene.store).gateway
    with scene.watched(), ThreadPoolExecutor() as pool:
        pool.submit(wrk, other.port, "write", 4 * SECONDS)
        # Under that load it holds the lock for most of the time.
        while not scene.gateway.metric("replicas_cut_off_total"):
            other.process.send_signal(signal.SIGCONT)
            time.sleep(0.5)
            other.process.send_signal(signal.SIGSTOP)
            time.sleep(6)
        other.process.send_signal(signal.SIGCONT)
    return "cut off"


TROUBLES: list[Callable[[Scene], str]] = [
    large_holds_expire_while_stopped,
    large_requests,
    large_facts,
    unread_replies,
    stalled_reads,
    flood_past_a_rate,
    large_denied_requests,
    pairwise_rule,
    waiters,
    lists,
    backlog_on_a_hung_provider,
    failing_provider,
    backlog_meets_retry_after,
    unread_log,
    longer_window,
    new_limit_on_another_agent,
    all_that_is_large_from_eight_agents,
    waiters_on_postgres,
    other_files_on_postgres,
    stalled_replica_on_postgres,
]


def idle_connection(scene: Scene, seconds: int) -> None:
    connection = HTTPConnection("127.0.0.1", scene.gateway.port)
    for pause in seconds, 0:
        connection.request("GET", "/shop/customers/c-1", headers={"Authorization": "Bearer bot"})
        reply = connection.getresponse()
        expect(200, (reply.status, reply.read()))
        time.sleep(pause)


def measure(trouble: Callable[[Scene], str]) -> bool:
    """Prints one row, and returns whether the healthy agent was unharmed."""
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        scene = Scene(rig, rig.postgres()[0] if trouble.__name__.endswith("postgres") else None)
        quiet(scene)
        usual = median(scene.health.writes)
        note = trouble(scene)
        health, peak = scene.health, scene.gateway.megabytes()
    longest_freeze = 10_000 if trouble is stalled_replica_on_postgres else 1000
    is_met = (
        not health.failures
        and max(median(health.writes), median(health.longer_writes)) <= max(3 * usual, 50)
        and max(health.freezes) < longest_freeze
        and peak < MAX_MEGABYTES
    )
    times = [usual, median(health.writes), median(health.longer_writes)]
    times += [max(health.writes + health.longer_writes), max(health.approvals), max(health.freezes)]
    cells = [f"{milliseconds:,.0f}" for milliseconds in times]
    name = trouble.__name__.replace("_", " ").capitalize()
    row(
        name,
        *cells,
        len(health.failures),
        f"{peak:.0f}",
        "Yes" if is_met else "No",
        note,
        *health.failures[:1],
    )
    return is_met


def neighbours(rig: Rig) -> None:
    """`TILLKEEPER_TROUBLE` picks the kinds whose names have that text."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    chosen = [kind for kind in TROUBLES if os.environ.get("TILLKEEPER_TROUBLE", "") in kind.__name__]
    row(
        "Trouble",
        "Quiet",
        "Median",
        "Of 12 KB",
        "Slowest",
        "Approval",
        "Freeze",
        "Failed",
        "Peak MB",
        "Met",
        "The neighbour",
    )
    with ThreadPoolExecutor() as pool:
        idle = pool.submit(idle_connection, Scene(rig), 65 if chosen == TROUBLES else 0)
        missed = [kind.__name__ for kind in chosen if not measure(kind)]
        idle.result()
    assert not missed, missed


def tenfold(rig: Rig) -> None:
    """Time, and memory above an idle gateway's, for a large input and for a tenth of it."""
    inputs: dict[str, Callable[[Scene, int], tuple[int, bytes]]] = {
        "A request of small objects, 96 KB and 961 KB": lambda scene, times: scene.pay(
            "/bank/payments", 1, small_objects(12 * times)
        ),
        "A fact of small objects, 1.5 MB and 15 MB": lambda scene, times: scene.pay(
            "/bank/checked", 1, order=f"{1500 * times}-"
        ),
        "A reply to redact, 1 MB and 10 MB": lambda scene, times: fetch(
            scene.gateway.port, f"/shop/files/{times}mb", "bot"
        ),
    }
    for name, request in inputs.items():
        cells = []
        for times in 1, 10:
            scene, spent = Scene(rig), []
            idle = scene.gateway.megabytes("VmRSS")
            for _ in range(7):
                began = time.perf_counter()
                expect(200, request(scene, times))
                spent.append(1000 * (time.perf_counter() - began))
            cells.append(f"{median(spent):.0f} ms, {scene.gateway.megabytes() - idle:.0f} MB")
        row(name, *cells)
