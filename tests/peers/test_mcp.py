"""The official MCP clients in front of the gateway, and an official server behind it."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from harness import BINARY, HERE, free_port, node, token, until
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

SERVER = [sys.executable, str(HERE / "mcp_server.py")]
SECRETS = {"key": "pay-key-1234"}
POLICY = """
version: 1
tools:
  refund:
    upstream: pay
    mcp: create_refund
    args: { properties: { payment: { type: string }, amount: { type: integer } } }
    amount: { value: args.amount, currency: USD, unit: minor }
rules:
  - { name: all, for: "*", effect: allow }
  - { name: large, for: refund, over: 100 USD, effect: hold, approvers: { roles: [finance] } }
redact: [{ for: refund, fields: [client_secret] }]
"""
PAID = {"id": "re_1", "amount": 24000, "client_secret": "[REDACTED]", "key": "[REDACTED]"}


def start_local(gateway, policy=POLICY):
    gateway.start(
        {"pay": {"protocol": "mcp", "command": SERVER, "auth": {"env": {"PAY_KEY": "key"}}}}, policy, SECRETS
    )
    return gateway.agents + "/_tillkeeper/mcp"


def refunds(gateway):
    return [
        json.loads(line)
        for path in gateway.folder.rglob("refunds.jsonl")
        for line in path.read_text().splitlines()
    ]


def refund(gateway, amount):
    return gateway.agent("/_tillkeeper/tools/refund", {"payment": "pi ë", "amount": amount})


def python_client(url, mode):
    async def run():
        http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token('bot')}"}, timeout=90, trust_env=False
        )
        environment = {
            "TILLKEEPER_URL": url.removesuffix("/_tillkeeper/mcp"),
            "TILLKEEPER_TOKEN": token("bot"),
        }
        server = streamable_http_client(url, http_client=http)
        if "bridge" in mode:
            server = StdioServerParameters(command=BINARY, args=["mcp"], env=environment)
        async with Client(server, mode="legacy" if "legacy" in mode else "auto") as client:
            assert (client.protocol_version == "2026-07-28") == ("legacy" not in mode)
            tools = [tool.name for tool in (await client.list_tools()).tools]
            first = await client.call_tool("refund", {"payment": "pi_1", "amount": 24000})
            call = {"id": first.structured_content["error"]["call"], "wait": 50}
            result = await client.call_tool("tillkeeper_get_call", call)
            return {"tools": tools, "held": first.is_error, "result": result.structured_content}

    return asyncio.run(run())


def typescript_client(url, mode):
    return node("mcp_client.mjs", url=url, token=token("bot"), mode=mode)


@pytest.mark.parametrize(
    ("client", "mode"),
    [(python_client, mode) for mode in ["modern", "legacy", "modern bridge", "legacy bridge"]]
    + [(typescript_client, mode) for mode in ["modern", "legacy", "tasks"]],
)
def test_a_client_lists_calls_is_held_and_gets_the_result(gateway, client, mode):
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(client, start_local(gateway), mode)
        until(lambda: gateway.api("/v1/approvals")["data"] or (seen.done() and seen.result()))
        assert refunds(gateway) == []
        gateway.approve(gateway.held())
        assert seen.result() == {"tools": ["refund", "tillkeeper_get_call"], "held": True, "result": PAID}
    assert len(refunds(gateway)) == 1


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_remote_server_forgets_its_session_during_a_hold(gateway, spawn, era):
    port = free_port()
    server = spawn(port, *SERVER, port, era)
    upstream = {"protocol": "mcp", "url": f"http://127.0.0.1:{port}/mcp", "auth": {"bearer": "key"}}
    gateway.start({"pay": upstream}, POLICY, SECRETS)
    assert [refund(gateway, amount)[1]["state"] for amount in (500, 24000)] == [
        "succeeded",
        "pending_approval",
    ]
    server.kill()
    server.wait()
    spawn(port, *SERVER, port, era)
    gateway.approve(gateway.held())
    assert [paid["amount"] for paid in refunds(gateway)] == [500, 24000]


def test_a_local_server_that_dies_during_a_hold_is_started_again(gateway):
    start_local(gateway)
    until(lambda: refund(gateway, 500)[0] == 200)
    assert refund(gateway, 24000)[0] == 202
    [first] = refunds(gateway)
    assert first["env"]["PAY_KEY"] == SECRETS["key"]
    os.kill(first["pid"], signal.SIGKILL)
    gateway.approve(gateway.held())
    assert [paid["amount"] for paid in refunds(gateway)] == [500, 24000]


# docs/testing.md says why the other scenarios do not apply.
CONTENT = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"]
BOTH_ERAS = ["tools-list", "dns-rebinding-protection"] + [f"tools-call-{kind}" for kind in CONTENT]
NOT_OFFERED = re.compile("(prompts|resources).*caching|undeclared-capability|missing-capability")
SCENARIOS = {
    "2025-11-25": ["server-initialize", "ping", *BOTH_ERAS],
    "2026-07-28": [
        "server-stateless",
        "http-header-validation",
        "caching",
        "server-sse-multiple-streams",
        *BOTH_ERAS,
    ],
}


@pytest.mark.parametrize("revision", SCENARIOS)
def test_the_official_conformance_suite(gateway, spawn, revision):
    names = [
        "simple_text",
        "image_content",
        "audio_content",
        "embedded_resource",
        "multiple_content_types",
        "error_handling",
        "logging_tool",
        "streaming_elicitation",
    ]
    tools = "".join(f"  test_{name}: {{ upstream: pay, mcp: test_{name}, read: true }}\n" for name in names)
    start_local(gateway, POLICY.replace("rules:", tools + "rules:"))
    port = free_port()
    spawn(port, "node", HERE / "add_token.mjs", port, gateway.agents, token("bot"))
    failures = []
    for scenario in SCENARIOS[revision]:
        command = [
            HERE / "node_modules/.bin/conformance",
            "server",
            "--scenario",
            scenario,
            "--spec-version",
            revision,
        ]
        command += ["--url", f"http://127.0.0.1:{port}/_tillkeeper/mcp"]
        done = subprocess.run(command, cwd=gateway.folder, capture_output=True, text=True)
        checks = re.findall(r"\[([\w-]+) *\] \S*(SUCCESS|FAILURE)", done.stdout)
        assert checks, done.stdout + done.stderr
        failures += [name for name, result in checks if result == "FAILURE" and not NOT_OFFERED.search(name)]
    assert failures == []
