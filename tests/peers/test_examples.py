"""The examples of agents that only ask, as they stand in the docs."""

import os
import re
import subprocess
import sys

from harness import ROOT, token
from test_stripe import new_charge


def example(language, containing, page="agents"):
    blocks = re.findall(f"```{language}\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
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


def test_a_client_generated_from_the_agents_openapi_document(gateway, provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generated = output(gateway, "sh", "-ec", "exec 2>&1\n" + example("sh", "generate", "agents/hosted-bots"))
    assert "arning" not in generated, generated
    tools = [tool["name"] for tool in gateway.agent("/_tillkeeper/tools")[1]["data"]]
    assert sorted(path.stem for path in (tmp_path / "payments/api/tools").glob("[a-z]*.py")) == sorted(tools)

    charge = new_charge(provider)
    command = [sys.executable, "-c", example("python", "from payments", "agents/hosted-bots")]
    assert output(gateway, *command, CHARGE=charge).startswith("pending_approval We are reviewing")
    assert not provider.refunds.list({"charge": charge}).data
    gateway.approve(gateway.held())
    assert output(gateway, *command, CHARGE=charge) == "succeeded We have issued your refund of 150.00 USD.\n"
    # The same key for another charge is an error with no call.
    assert output(gateway, *command, CHARGE=new_charge(provider)) == "None None\n"
    assert [refund.amount for refund in provider.refunds.list({"charge": charge})] == [15000]
