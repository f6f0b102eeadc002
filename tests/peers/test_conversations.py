"""The docs' bots, with scripted models: a refund is held, and the callback tells how it ended."""

import asyncio
import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager

import agents
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from aiohttp import web
from harness import BINARY, digest, fetch, free_port, token, until
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from test_examples import example
from test_stripe import new_charge
from werkzeug.serving import make_server

REVIEWING = "We are reviewing your refund of 150.00 USD."
ISSUED = "We have issued your refund of 150.00 USD."


class Bot:
    """The code on one page, the port that it is called back at, and what its customers have read."""

    def __init__(self, gateway, monkeypatch, page):
        self.gateway = gateway
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.told = []
        self.outages = 0
        script = example("sh", "secret set", "agents/callbacks") + 'echo "$CALLBACK_SECRET"'
        environment = {"PATH": f"{os.path.dirname(BINARY)}:{os.environ['PATH']}"}
        printed = subprocess.check_output(
            ["sh", "-ec", script], cwd=gateway.folder, env=environment, text=True
        )
        callbacks = {"prefixes": [self.url + "/resume/"], "secret": "bot-callbacks"}
        entry = {"token_sha256": digest("bot"), "tools": "*", "callbacks": callbacks}
        gateway.change(
            agents={"support-bot": entry},
            listen={"agents": f"127.0.0.1:{free_port()}", "control": "127.0.0.1:0"},
        )
        monkeypatch.chdir(gateway.folder)
        monkeypatch.setenv("AGENTS_URL", gateway.agents)
        monkeypatch.setenv("AGENT_TOKEN", token("bot"))
        monkeypatch.setenv("BOT_URL", self.url)
        monkeypatch.setenv("CALLBACK_SECRET", printed.split()[-1])
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        self.code = example("python", "create_app", page)

    def app(self, model):
        names = {"__name__": "bot"}
        exec(self.code, names)
        return names["create_app"](model, self.tell)

    def tell(self, thread, text):
        if self.outages:
            self.outages -= 1
            raise ConnectionError("the help desk is down")
        self.told.append((thread, text))

    def chat(self, thread, text):
        assert fetch(f"{self.url}/chat/{thread}", {"text": text})[0] == 204

    def refuses_a_forgery(self, thread):
        forged = {"type": "call.succeeded", "data": {"id": "call_1", "state": "succeeded", "answer": ISSUED}}
        headers = {"webhook-id": "1", "webhook-timestamp": "1", "webhook-signature": "v1,AAAA"}
        return fetch(f"{self.url}/resume/{thread}", forged, headers)[0] == 401

    def reject(self, call):
        self.gateway.api(f"/v1/approvals/{call}/reject", {"reason": "It was used."}, "finance-1")


class ChatModel(GenericFakeChatModel):
    def bind_tools(self, tools):
        return self


@contextmanager
def serving_graph(bot, *messages):
    server = make_server("127.0.0.1", bot.port, bot.app(ChatModel(messages=iter(messages))), threaded=True)
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()


def asks_for(*refunds):
    calls = [
        {"name": "refund", "id": f"{charge}-{amount}", "args": {"charge": charge, "amount": amount}}
        for charge, amount in refunds
    ]
    return AIMessage("", tool_calls=calls)


@pytest.fixture
def graph_bot(gateway, provider, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    return Bot(gateway, monkeypatch, "agents/langgraph")


def paid(provider, charge):
    return [refund.amount for refund in provider.refunds.list({"charge": charge})]


def test_langgraph_waits_and_is_resumed_after_both_have_restarted(gateway, provider, graph_bot):
    bot, charge = graph_bot, new_charge(provider)
    with serving_graph(bot, asks_for((charge, 15000)), AIMessage("Not yet.")):
        bot.chat("t-1", "Please refund my order.")
        bot.chat("t-1", "Any news?")
        assert bot.refuses_a_forgery("t-1")
    assert bot.told == [("t-1", REVIEWING), ("t-1", "Not yet.")]
    assert paid(provider, charge) == []

    gateway.approve(gateway.held())
    until(lambda: gateway.api("/v1/notifications")["data"][0]["failing"] == 1)
    gateway.restart()
    bot.outages = 1
    # This model has nothing to say, so the customer's words can only be the record's.
    with serving_graph(bot):
        until(lambda: gateway.api("/v1/notifications")["data"][0]["failing"] == 0)
    assert bot.told[2:] == [("t-1", ISSUED)]
    assert paid(provider, charge) == [15000]


def test_langgraph_with_two_holds_at_once_and_a_renewal_that_is_paid_meanwhile(gateway, provider, graph_bot):
    bot = graph_bot
    small, lapsed, first, second = (new_charge(provider) for _ in range(4))
    policy = (gateway.folder / "policies/policy.yaml").read_text()
    script = [asks_for((small, 500)), asks_for((lapsed, 11000)), asks_for((first, 15000), (second, 12000))]
    with serving_graph(bot, *script):
        bot.chat("t-1", "Refund the postage.")
        gateway.write("policies/policy.yaml", re.sub(r"expires: \w+", "expires: 1s", policy))
        gateway.restart()
        bot.chat("t-1", "And my old order.")
        until(lambda: len(bot.told) == 3)
        [expired] = gateway.api("/v1/calls?state=expired")["data"]
        gateway.write("policies/policy.yaml", policy)
        gateway.restart()

        bot.chat("t-1", "And both new ones.")
        held = {call["subject"]: call["id"] for call in gateway.api("/v1/approvals")["data"]}
        gateway.approve(gateway.api(f"/v1/calls/{expired['id']}/renew", {})["id"])
        until(lambda: len(bot.told) == 5)
        gateway.approve(held[first])
        until(lambda: len(bot.told) == 6)
        bot.reject(held[second])
        until(lambda: len(bot.told) == 7)
    assert [text for _, text in bot.told] == [
        "We have issued your refund of 5.00 USD.",
        "We are reviewing your refund of 110.00 USD.",
        "We could not review your refund in time. Please contact us again.",
        f"{REVIEWING} We are reviewing your refund of 120.00 USD.",
        "We have issued your refund of 110.00 USD.",
        ISSUED,
        "We have reviewed your request, and cannot make this refund.",
    ]
    assert [paid(provider, charge) for charge in (small, lapsed, first, second)] == [
        [500],
        [11000],
        [15000],
        [],
    ]


@contextmanager
def serving_agent(bot, model):
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(bot.app(model))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", bot.port).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


def test_the_openai_agents_sdk_learns_of_a_payment_and_of_a_rejection(gateway, shop, monkeypatch):
    agents.set_tracing_disabled(True)
    # With no answer for a rejection, the model must find the words.
    policy = (gateway.folder / "policies/policy.yaml").read_text()
    gateway.write("policies/policy.yaml", re.sub(r"    rejected: .*\n", "", policy))
    bot = Bot(gateway, monkeypatch, "agents/openai-agents")

    def refunds(order):
        return [function_call("refund_order", {"order_id": order, "amount": 150}, call_id=order)]

    waits, sorry = [assistant_message("It is being reviewed.")], [assistant_message("I am sorry.")]
    model = ScriptedModel([refunds("o-7"), waits, refunds("o-8"), waits, sorry])
    with serving_agent(bot, model):
        bot.chat("t-1", "Refund my order.")
        assert "Not executed" in json.dumps(model.calls[-1].input)
        assert bot.refuses_a_forgery("t-1")
        assert shop() == 0
        gateway.approve(gateway.held())
        until(lambda: len(bot.told) == 2)
        assert bot.told[1] == ("t-1", ISSUED)

        bot.chat("t-1", "And the other one.")
        assert ISSUED in json.dumps(model.calls[-1].input)
        call = gateway.held()
        bot.reject(call)
        until(lambda: bot.told[-1] == ("t-1", "I am sorry."))
        assert f"{call} has ended as rejected" in json.dumps(model.calls[-1].input)
    assert shop() == 1
