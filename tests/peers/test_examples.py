"""The examples in docs/agents.md, as they stand there."""

import asyncio
import os
import re
import subprocess
import sys

import agents
from agents.testing import ScriptedModel, assistant_message, function_call
from harness import ROOT, token
from test_stripe import new_charge


def example(language, containing):
    blocks = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.DOTALL)
    [block] = [block for block in blocks if containing in block]
    return block


def output(gateway, *command, **more):
    environment = {
        "PATH": os.environ["PATH"],
        "AGENTS_URL": gateway.agents,
        "AGENT_TOKEN": token("bot"),
        **more,
    }
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def test_a_providers_sdk(gateway, provider):
    command, charge = [sys.executable, "-c", example("python", "import stripe")], new_charge(provider)
    assert output(gateway, *command, CHARGE=charge).startswith("Not paid: approval_required Held")
    gateway.approve(gateway.held())
    assert output(gateway, *command, CHARGE=charge).startswith("Paid: re_")


def test_plain_http(gateway, shop):
    command = ["sh", "-c", example("sh", "curl")]
    assert "approval_required" in output(gateway, *command)
    gateway.approve(gateway.held())
    assert '"amount_cents":24000' in output(gateway, *command)
    assert shop() == 1


def test_an_agent_framework_with_a_scripted_model(gateway, shop, monkeypatch):
    agents.set_tracing_disabled(True)
    monkeypatch.setenv("AGENTS_URL", gateway.agents)
    monkeypatch.setenv("AGENT_TOKEN", token("bot"))
    names = {}
    exec(example("python", "from agents"), names)

    def told(tool, arguments):
        model = ScriptedModel([[function_call(tool, arguments, call_id="1")], [assistant_message("Done.")]])
        asyncio.run(names["support"](model, "Refund my order."))
        return str(model.calls[-1].input)

    assert "Not executed" in told("refund_order", {"order_id": "o-7", "amount": 240})
    assert shop() == 0
    call = gateway.approve(gateway.held())
    assert "We have issued your refund" in told("tillkeeper_get_call", {"id": call["id"]})
    assert shop() == 1
