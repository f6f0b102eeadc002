"""MCP's official clients find the OAuth server through the gateway, and come back with its tokens."""

import asyncio
import base64
import re
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx2
import pytest
import stripe
import yaml
from harness import HERE, PEOPLE, digest, fetch, free_port, node, token
from mcp import Client
from mcp.client.oauth import BrowserAuth, OAuthError
from mcp.client.streamable_http import streamable_http_client
from test_examples import example
from test_stripe import client, new_charge

STOREFRONT = "https://shop.example.com/"


@pytest.fixture
def issuer(spawn):
    port = free_port()
    process = spawn(port, "node", HERE / "oauth.mjs", port)
    return SimpleNamespace(url=f"http://127.0.0.1:{port}", process=process)


def trust(gateway, issuer, origins=()):
    """Sets the gateway up as the docs do, with an agent for machines beside theirs. Returns the endpoint."""
    address = f"127.0.0.1:{free_port()}"
    text = example("yaml", "mcp:", "agents/tokens").replace("https://login.example.com", issuer.url)
    config = yaml.safe_load(text.replace("https://pay.example.com", f"http://{address}"))
    assistant = config["agents"]["assistant"] | {"tools": "*", "rate": "100/s"}
    machine = {name: value for name, value in assistant["jwt"].items() if name != "claims"}
    config["agents"] = {
        "assistant": assistant,
        "support-bot": {"tools": "*", "jwt": machine | {"subject": ["support", "stale"]}},
    }
    config["mcp"]["origins"] += origins
    people = {name: {"roles": role, "token_sha256": digest(name)} for name, role in PEOPLE.items()}
    people["lead-2"]["email"] = "support-7@example.com"
    users = {"issuer": issuer.url, "audience": STOREFRONT, "jwks_url": machine["jwks_url"]}
    gateway.change(**config, people=people, users=users, listen={"agents": address, "control": "127.0.0.1:0"})
    return config["mcp"]["url"]


def access_token(issuer, name, resource):
    form = urlencode({"grant_type": "client_credentials", "resource": resource, "scope": "refunds"})
    headers = {
        "Authorization": "Basic " + base64.b64encode(f"{name}:secret".encode()).decode(),
        "Content-Type": "application/x-www-form-urlencoded",
    }
    return fetch(issuer.url + "/token", form.encode(), headers)[1]["access_token"]


def as_user(url, name, *refunds):
    """As a hosted assistant: it knows only the endpoint, registers itself, and has its user sign in."""
    visits = []

    async def sign_in(start):
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            page = await browser.get(start)
            for form in {"prompt": "login", "login": name, "password": "any"}, {"prompt": "consent"}:
                page = await browser.post(re.search('action="([^"]+)"', page.text)[1], data=form)

    async def open_url(start):
        visits.append(asyncio.create_task(sign_in(start)))

    async def run():
        http = httpx2.AsyncClient(
            auth=BrowserAuth("assistant", open_url=open_url), timeout=90, trust_env=False
        )
        async with asyncio.timeout(90), Client(streamable_http_client(url, http_client=http)) as mcp:
            return [await mcp.call_tool("refund_order", refund) for refund in refunds]

    return asyncio.run(run())


def test_the_python_client_discovers_the_issuer_signs_its_user_in_and_refunds(gateway, shop, issuer):
    url = trust(gateway, issuer)
    paid, held = as_user(
        url, "support-7", {"order_id": "o-1", "amount": 20}, {"order_id": "o-2", "amount": 240}
    )
    assert not paid.is_error
    assert shop() == 1
    call = gateway.call(held.structured_content["error"]["call"])
    assert (call["agent"], call["token_subject"]) == ("assistant", "support-7")

    own = {"Authorization": "Bearer " + token("lead-2")}
    status, refusal = fetch(
        f"{gateway.control}/v1/approvals/{call['id']}/approve", {"digest": call["digest"]}, own
    )
    assert (status, shop()) == (403, 1)
    assert "your own sign-in" in refusal["error"]["message"]
    gateway.approve(call["id"])
    assert shop() == 2


def test_a_user_outside_the_group_signs_in_and_gets_no_further(gateway, shop, issuer):
    with pytest.raises(OAuthError, match="token was rejected"):
        as_user(trust(gateway, issuer), "sales-1", {"order_id": "o-1", "amount": 20})
    assert shop() == 0


def test_the_typescript_client_discovers_the_issuer_and_refunds_as_a_machine(gateway, shop, issuer):
    url = trust(gateway, issuer)
    result = node(
        "mcp_oauth_client.mjs", url=url, issuer=issuer.url, refund={"order_id": "o-1", "amount": 20}
    )
    assert (result["isError"], shop()) == (False, 1)
    [call] = gateway.api("/v1/calls")["data"]
    assert (call["agent"], call["token_subject"]) == ("support-bot", "support")


def test_other_tokens_of_the_same_server_are_refused(gateway, shop, issuer):
    url = trust(gateway, issuer)
    good, customers = access_token(issuer, "support", url), access_token(issuer, "storefront", STOREFRONT)
    arguments = {"name": "refund_order", "arguments": {"order_id": "o-1", "amount": 20}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments}

    def refund(bearer, **more):
        return fetch(url, message, {"Authorization": f"Bearer {bearer}", **more})

    for bearer, why in [
        (access_token(issuer, "support", "https://other.example.com/"), "another audience"),
        (access_token(issuer, "stale", url), "has expired"),
        (customers, "another audience"),
        (access_token(issuer, "storefront", url), "no agent has its subject"),
        (token("ops-1"), "missing or unknown"),
    ]:
        status, reply = refund(bearer)
        assert status == 401
        assert why in reply["error"]["message"]
    assert shop() == 0
    assert refund(good, **{"Tillkeeper-User": customers})[1]["result"]["isError"] is False

    issuer.process.kill()
    issuer.process.wait()
    gateway.restart()
    status, reply = refund(good)
    assert (status, reply["error"]["code"], shop()) == (503, "unavailable", 1)


def test_a_page_in_a_browser_can_call_only_from_a_listed_origin(gateway, shop, issuer, browser):
    url = trust(gateway, issuer, [issuer.url])
    script = """async ([url, token, order_id]) => {
      const params = { name: "refund_order", arguments: { order_id, amount: 20 } };
      const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params });
      const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
      const reply = await fetch(url, { method: "POST", headers, body }).catch(() => null);
      return reply && [reply.status, reply.headers.get("www-authenticate")];
    }"""
    good = access_token(issuer, "support", url)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(issuer.url + "/jwks")
        status, challenge = page.evaluate(script, [url, "wrong", "o-1"])
        assert status == 401
        assert "resource_metadata" in challenge
        assert page.evaluate(script, [url, good, "o-1"]) == [200, None]
        page.goto(issuer.url.replace("127.0.0.1", "localhost") + "/jwks")
        assert page.evaluate(script, [url, good, "o-2"]) is None
    assert shop() == 1


def test_stripes_sdk_takes_an_access_token_as_its_key(gateway, provider, issuer):
    url, charge = trust(gateway, issuer), new_charge(provider)
    with pytest.raises(stripe.AuthenticationError):
        client(gateway.agents, access_token(issuer, "stale", url)).refunds.create(
            {"charge": charge, "amount": 7}
        )
    client(gateway.agents, access_token(issuer, "support", url)).refunds.create(
        {"charge": charge, "amount": 500}
    )
    assert [refund.amount for refund in provider.refunds.list({"charge": charge})] == [500]
