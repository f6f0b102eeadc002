"""The processes under test. A contender has core 0; wrk and the upstream share core 1."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
BINARY = os.environ.get("TILLKEEPER_BINARY", str(HERE.parent / "target/guided/tillkeeper"))
# nginx and haproxy are there.
os.environ["PATH"] += ":/usr/sbin"
SECONDS, ROUNDS = 4, 5
CUSTOMER = {
    "id": "cus_1",
    "email": "zoe@example.com",
    "phone": "+44 20 7946 0958",
    "currency": "USD",
    "total": 50000,
    "orders": [
        {"id": f"ord_{n}", "created": 1767225600 + n, "total": 1999, "status": "delivered", "items": 2}
        for n in range(11)
    ],
}


def missing_packages(*packages: str) -> list[str]:
    """Those of these Debian packages whose program is not there."""
    path = ":".join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
    programs = {"nginx-light": "nginx", "postgresql": "initdb"}
    return [package for package in packages if not shutil.which(programs.get(package, package), path=path)]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def spread(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def milliseconds(work: Callable[[], object], times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - began)

    return median(once() for _ in range(times))


def expect(status: int, reply: tuple[int, bytes]) -> bytes:
    assert reply[0] == status, reply
    return reply[1]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def fetch(port: int, path: str, token: str = "", body: object = None, method: str = "") -> tuple[int, bytes]:
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    text = body if body is None or isinstance(body, str) else json.dumps(body)
    connection.request(method or ("GET" if body is None else "POST"), path, text, headers)
    reply = connection.getresponse()
    return reply.status, reply.read()


@dataclass
class Load:
    replies: int
    refused: int
    broken: int
    microseconds: int
    median_us: int
    p99_us: int

    @property
    def rate(self) -> float:
        return (self.replies - self.refused) * 1e6 / self.microseconds


def wrk(
    port: int, kind: str, seconds: int, connections: int = 64, pause_ms: int = 0, token: str = "bot"
) -> Load:
    command = f"taskset -c 1 wrk -t1 -c{connections} -d{seconds}s --timeout 30s -s load.lua"
    output = subprocess.check_output(
        [
            *command.split(),
            f"http://127.0.0.1:{port}",
            "--",
            token,
            kind,
            uuid.uuid4().hex[:12],
            str(pause_ms),
        ],
        text=True,
        cwd=HERE,
    )
    return Load(*map(int, output.splitlines()[-1].split()))


class Rig(ExitStack):
    """Ends every process that it started."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.stopwatch = folder, free_port()
        folder.chmod(0o755)
        for size in 1, 10:
            (folder / f"{size}mb").write_text(json.dumps([CUSTOMER] * (size * 1000)))
        reply = json.dumps(CUSTOMER, separators=(",", ":"))
        self.upstream = self.nginx(
            1, "", f"location /files/ {{ alias {folder}/; }} location / {{ return 200 '{reply}'; }}"
        )

    def start(self, port: int, command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
        self.callback(process.wait)
        self.callback(process.terminate)
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return process
            time.sleep(0.05)
        raise SystemExit(f"{command} did not start")

    def nginx(self, core: int, upstreams: str, locations: str) -> int:
        port = free_port()
        temporary = " ".join(
            f"{kind}_temp_path {self.folder}/{kind};"
            for kind in "client_body proxy fastcgi uwsgi scgi".split()
        )
        (config := self.folder / f"{port}.conf").write_text(
            f"daemon off; master_process off; pid {self.folder}/{port}.pid; "
            f"events {{ worker_connections 4096; }}"
            f"http {{ access_log off; default_type application/json; "
            f"keepalive_requests 100000000; {temporary} {upstreams}"
            f"server {{ listen 127.0.0.1:{port}; {locations} }} }}"
        )
        self.start(port, ["taskset", "-c", str(core), "nginx", "-e", "stderr", "-c", str(config)])
        return port

    def nginx_proxy(self) -> int:
        upstream = f"upstream shop {{ server 127.0.0.1:{self.upstream};"
        upstream += "keepalive 128; keepalive_requests 100000000; }"
        return self.nginx(
            0,
            upstream,
            'location / { proxy_pass http://shop; proxy_http_version 1.1; proxy_set_header Connection ""; }',
        )

    def haproxy(self) -> int:
        port = free_port()
        (config := self.folder / "haproxy.cfg").write_text(
            "global\n nbthread 1\n maxconn 1000\nlisten shop\n mode http\n http-reuse always\n"
            f" timeout connect 5s\n"
            f" timeout client 30s\n timeout server 30s\n"
            f" bind 127.0.0.1:{port}\n server shop 127.0.0.1:{self.upstream}\n"
        )
        self.start(port, ["taskset", "-c", "0", "haproxy", "-db", "-f", str(config)])
        return port

    def postgres(self) -> tuple[str, Path]:
        """A throw-away cluster's URL, and the folder of its programs."""
        programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
        (cluster := self.folder / "cluster").mkdir()
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(cluster, user)
        subprocess.run(
            [programs / "initdb", "-A", "trust", "-U", "postgres", "-D", "."],
            cwd=cluster,
            user=user,
            check=True,
            capture_output=True,
        )
        command = [
            str(programs / "postgres"),
            "-D",
            ".",
            "-p",
            str(port),
            "-k",
            str(cluster),
            "-h",
            "127.0.0.1",
        ]
        self.start(port, command, cwd=cluster, user=user, stderr=subprocess.DEVNULL)
        time.sleep(1)
        return f"postgres://postgres@127.0.0.1:{port}/postgres", programs


class Server:
    """A gateway's process. Whoever makes one writes its files, and then starts it."""

    def __init__(self, rig: Rig, binary: str, cores: str = "0") -> None:
        self.rig, self.cores, self.binary = rig, cores, binary
        self.port, self.control = free_port(), free_port()
        self.folder = rig.folder / str(self.port)
        self.environment = {"TILLKEEPER_LOG": "error", "SHOP_KEY": "sk_bench_0123456789"}

    def start(self, *under: str, **options: Any) -> None:
        """`under` is a command that runs it, such as a profiler."""
        command = [str(shutil.which("taskset")), "-c", self.cores, *under, self.binary, "serve"]
        self.process = self.rig.start(self.port, command, cwd=self.folder, env=self.environment, **options)
        self.check_redaction()

    def check_redaction(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def metric(self, name: str) -> int:
        text = fetch(self.control, "/metrics")[1].decode()
        found = re.search(rf"^tillkeeper_{re.escape(name)} (\d+)", text, re.MULTILINE)
        return int(found[1]) if found else 0

    def recorded(self, event: str = "succeeded") -> int:
        fetch(self.control, "/v1/audit?limit=1", "ops")
        return self.metric(f'records_total{{event="call.{event}"}}')

    def load(self, kind: str, seconds: int, connections: int = 64, pause_ms: int = 0) -> Load:
        """Fails unless every reply was right, and the log holds every call."""
        event = "pending_approval" if kind == "hold" else "succeeded"
        before = self.recorded(event)
        load = wrk(self.port, kind, seconds, connections, pause_ms)
        assert (load.broken, load.refused) == (0, load.replies if kind == "hold" else 0), load
        assert self.recorded(event) - before >= load.replies, "the log lacks calls"
        return load

    def megabytes(self, field: str = "VmHWM") -> float:
        return (
            int(Path(f"/proc/{self.process.pid}/status").read_text().split(field + ":")[1].split()[0]) / 1024
        )

    def stored(self, pattern: str = "*.db") -> int:
        return sum(path.stat().st_size for path in (self.folder / "data").glob(pattern))

    def timed(self, *arguments: str) -> tuple[float, float, bytes]:
        """Runs a command, and gives its seconds, its peak megabytes and its output."""
        began = time.perf_counter()
        command = ["/usr/bin/time", "-f", "%M", self.binary, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, check=True)
        return time.perf_counter() - began, int(done.stderr.split()[-1]) / 1024, done.stdout


class Gateway(Server):
    """One with the policy in policy.yaml."""

    def __init__(
        self,
        rig: Rig,
        more_policy: object = None,
        store: str | None = None,
        upstreams: dict[str, Any] | None = None,
        agents: dict[str, Any] | None = None,
        files: dict[str, str] | None = None,
        settings: dict[str, Any] | None = None,
        binary: str = BINARY,
    ) -> None:
        super().__init__(rig, binary, "0,1" if store else "0")
        agents = {"bot": {}, "other": {}, **(agents or {})}
        (self.folder / "policies").mkdir(parents=True)
        (self.folder / "config").mkdir()
        shutil.copy(HERE / "policy.yaml", self.folder / "policies")
        (self.folder / "policies/more.yaml").write_text(json.dumps(more_policy or {"version": 1}, indent=1))
        for name, text in (files or {}).items():
            (self.folder / "policies" / name).write_text(text)
        tokens = {
            name: {"token_sha256": sha256(name.encode()).hexdigest()} for name in (*agents, "lead", "ops")
        }
        shop = {
            "url": f"http://127.0.0.1:{rig.upstream}",
            "auth": {"bearer": "key"},
            "idempotency": {"header": "Idempotency-Key", "kept": "24h"},
        }
        config = {
            "version": 1,
            "listen": {"agents": f"127.0.0.1:{self.port}", "control": f"127.0.0.1:{self.control}"},
            "store": store or "sqlite://../data/tillkeeper.db",
            "upstreams": {
                "shop": shop,
                "stopwatch": {"url": f"http://127.0.0.1:{rig.stopwatch}"},
                **(upstreams or {}),
            },
            "agents": {name: {**tokens[name], "tools": "*", **agents[name]} for name in agents},
            "people": {
                "lead": {**tokens["lead"], "roles": "lead"},
                "ops": {**tokens["ops"], "roles": "admin"},
            },
            "secrets": {"key": {"env": "SHOP_KEY"}},
            "bounds": {"open_holds": 1000000},
            **(settings or {}),
        }
        (self.folder / "config/tillkeeper.yaml").write_text(json.dumps(config, indent=1))
        self.environment["TILLKEEPER_MASTER_KEY"] = "A" * 43 + "="
        self.start()

    def check_redaction(self) -> None:
        status, body = fetch(self.port, "/shop/customers/c-1", "bot")
        assert (status, json.loads(body)) == (200, {**CUSTOMER, "email": "[REDACTED]", "phone": "[REDACTED]"})
