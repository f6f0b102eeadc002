"""The docs' examples, as they stand there."""

import asyncio
import csv
import datetime
import json
import os
import re
import signal
import subprocess
from decimal import Decimal

import httpx2
import pytest
import stripe
import yaml
from harness import BINARY, ROOT, fetch, free_port
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from test_stripe import client, new_charge

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def blocks(page, language, start=""):
    found = re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [block for block in found if block.startswith(start)]


def shell(folder, script, **environment):
    """Runs the script, and ends whatever it left running."""
    environment["PATH"] = f"{os.path.dirname(BINARY)}:{os.environ['PATH']}"
    with (folder / "output").open("w+") as output:
        process = subprocess.Popen(
            ["bash", "-ec", script + "\nexit 0"],
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        status = process.wait()
        subprocess.run(["bash", "-c", f"kill -{signal.SIGKILL:d} -- -{process.pid}"], capture_output=True)
        output.seek(0)
        text = output.read()
    assert status == 0, text
    return text


def test_the_guide_and_the_audit_page(tmp_path, provider, localstripe):
    agents, control, charge = free_port(), free_port(), new_charge(provider)
    edits = f"s#https://api.stripe.com#{localstripe}#; s/:8080/:{agents}/; s/:8081/:{control}/"
    script = "\n".join(blocks("docs/guide.md", "sh") + blocks("docs/audit.md", "sh"))
    wait = "curl -s --retry 60 --retry-delay 1 --retry-connrefused"
    for old, new in {
        "cd gateway\n": f"cd gateway\nsed -i '{edits}' config/tillkeeper.yaml\n",
        "serve &\n": f"serve &\n{wait} http://127.0.0.1:{control}/readyz\n",
        ":8080/v1": f":{agents}/v1",
    }.items():
        assert old in script
        script = script.replace(old, new)
    (folder := tmp_path / "reader").mkdir()
    text = shell(folder, script, STRIPE_KEY="sk_test_12345", CHARGE=charge)
    for part in "approval_required", "is now succeeded", "by lead-2", "1 fewer hold", "Pruned":
        assert part in text
    assert sorted(refund.amount for refund in provider.refunds.list({"charge": charge})) == [1999, 15000]


def test_the_recipes(tmp_path, provider, localstripe):
    agents, control, charge = free_port(), free_port(), new_charge(provider)
    provider.refunds.create({"charge": charge, "amount": 12000})
    week = datetime.date.today() + datetime.timedelta(days=7)
    observe = blocks("docs/recipes.md", "text")[0].split("\n")[1].replace("2026-01-31", str(week))
    edits = f"s#https://api.stripe.com#{localstripe}#; s/:8080/:{agents}/; s/:8081/:{control}/"
    post = f'curl -fsS -u "$SUPPORT_BOT_TOKEN:" http://127.0.0.1:{agents}'
    first, watch, *review, environments = blocks("docs/recipes.md", "sh")[:5]
    script = f"""
        tillkeeper init gateway --pack stripe
        cd gateway
        sed -i '{edits}' config/tillkeeper.yaml
        printenv STRIPE_KEY | tillkeeper secret set stripe-key
        {first}
        sed -i 's/^  support-bot:$/&\\n{observe}/' config/tillkeeper.yaml
        tillkeeper serve &
        curl -s --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:{control}/readyz
        . data/tokens.env
        {post}/v1/refunds -d charge={charge} -d amount=15000
        {post}/v1/products -d name=Hat -d type=good
        {watch}
        cat proposed/drafted.yaml
        sed -i '/observe:/d' config/tillkeeper.yaml
        {review[0]}
        kill %1; wait; rm -r data
        sed -i 's/100 USD/200 USD/' policies/refunds.yaml
        {review[1]}
        cat review.md
        {environments}
    """
    (folder := tmp_path / "reader").mkdir()
    text = shell(folder, script, STRIPE_KEY="sk_test_12345")
    for part in (
        "Nothing was sent, and limits start empty",
        "If policy had been enforced",
        'route: "POST /v1/products"',
        "| **More paid unreviewed** | 1 | 150.00 USD |",
        "15000.00 USD (or its worth in 11 other currencies)",
    ):
        assert part in text
    assert sorted(refund.amount for refund in provider.refunds.list({"charge": charge})) == [12000, 15000]


def test_the_recipes_for_the_books(tmp_path, provider, localstripe):
    agents, control, charge = free_port(), free_port(), new_charge(provider)
    by_hand = provider.refunds.create({"charge": charge, "amount": 1200})
    edits = f"s#https://api.stripe.com#{localstripe}#; s/:8080/:{agents}/; s/:8081/:{control}/"
    compare, *rest = blocks("docs/recipes.md", "sh")[5:] + blocks("docs/books.md", "sh")
    rest = [block.replace("audit follow", "audit follow --once") for block in rest]
    [acknowledge] = re.findall("`(tillkeeper reconcile .*)`", (ROOT / "docs/recipes.md").read_text())
    script = f"""
        tillkeeper init gateway --pack stripe
        cd gateway
        sed -i '{edits}' config/tillkeeper.yaml
        printenv STRIPE_KEY | tillkeeper secret set stripe-key
        tillkeeper serve &
        curl -s --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:{control}/readyz
        . data/tokens.env
        curl -fsS -u "$SUPPORT_BOT_TOKEN:" http://127.0.0.1:{agents}/v1/refunds \\
            -d charge={charge} -d amount=1999 -H 'Tillkeeper-Evidence: Zoe Quill wrote twice'
        {compare.strip()} || echo It has findings
        {acknowledge.replace("re_123", by_hand.id)}
        {compare}
        {"".join(rest).replace("2026-01-31", str(datetime.date.today() + datetime.timedelta(days=1)))}
    """
    (folder := tmp_path / "reader").mkdir()
    text = shell(folder, script, STRIPE_KEY="sk_test_12345")
    for part in "It has findings", "Goodwill", "1 call with nobody asked", "Erased the details of":
        assert part in text
    with (folder / "gateway/january.csv").open(encoding="utf-8-sig") as statement:
        rows = list(csv.DictReader(statement))
    assert [sum(Decimal(row[name]) for row in rows) for name in ("paid", "outside")] == [Decimal("19.99"), 12]
    assert "customer.erased" in (folder / "gateway/tillkeeper.jsonl").read_text()


@pytest.mark.parametrize(
    "page",
    [
        "agents",
        "agents/callbacks",
        "agents/hosted-bots",
        "agents/tokens",
        "approvals",
        "books",
        "configuration",
        "console",
        "policy",
        "policy-tools",
        "providers",
        "slack",
    ],
)
def test_yaml_examples_load(gateway, page):
    page = f"docs/{page}.md"
    settings, policies = blocks(page, "yaml", "# In the configuration"), blocks(page, "yaml", "# In a policy")
    assert len(settings) + len(policies) == len(blocks(page, "yaml"))

    def read(text):
        # With this loader `on` stays a word.
        return yaml.load(text, yaml.BaseLoader)

    config = read(blocks("docs/configuration.md", "yaml")[0]) | {"version": 1}
    config["people"]["both"] = {"roles": ["finance", "admin"], "email": "both@example.com"}
    for block in settings:
        for key, value in read(block).items():
            config[key] = config[key] | value if isinstance(config.get(key), dict) else value
    gateway.write("config/tillkeeper.yaml", yaml.dump(config | {"version": 1}, sort_keys=False))
    tools = """tools:
  get_it: { upstream: shop, route: GET /it }
  refund: { upstream: shop, route: POST /it }"""
    for number, block in enumerate(policies if page == "docs/policy.md" else [*policies, tools]):
        gateway.write(f"policies/{number}.yaml", "version: 1\n" + block)
    gateway.write("policies/blocked.csv", *blocks("docs/policy.md", "csv"))
    assert ("1 passed" in gateway.run("policy", "test")) == (page == "docs/policy.md")


@pytest.mark.parametrize(
    "block", blocks("docs/logins.md", "yaml"), ids=["okta", "entra", "keycloak", "google"]
)
def test_each_logins_set_up_loads(gateway, block):
    gateway.write("config/tillkeeper.yaml", "version: 1\n" + block)
    gateway.write("policies/policy.yaml", "version: 1")
    assert "0 rules" in gateway.run("policy", "check")


def test_every_link_leads_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readmes_policy_loads(gateway, provider):
    gateway.write("policies/policy.yaml", *blocks("README.md", "yaml"))
    assert "3 rules, 1 limit" in gateway.run("policy", "check")


def test_the_guides_set_up_refunds_through_the_official_mcp_client_and_stripe_python(gateway, localstripe):
    run = gateway.run

    tokens = json.loads(run("init", "--pack", "stripe", "--json"))["tokens"]
    config = gateway.folder / "config/tillkeeper.yaml"
    text = config.read_text().replace("https://api.stripe.com", localstripe)
    config.write_text(re.sub(":808[01]", ":0", text))
    run("secret", "set", "stripe-key", given="sk_test_12345")
    gateway.restart()
    provider = client(localstripe, "sk_test_12345")
    charge = new_charge(provider)

    def paid():
        return sorted(refund.amount for refund in provider.refunds.list({"charge": charge}))

    def approve(call):
        headers = {"Authorization": "Bearer " + tokens["lead-2"], "Prefer": "wait=60"}
        url = f"{gateway.control}/v1/approvals/{call}"
        digest = fetch(url, None, {"Authorization": headers["Authorization"]})[1]["digest"]
        assert fetch(url + "/approve", {"digest": digest}, headers)[1]["state"] == "succeeded"

    async def over_mcp():
        http = httpx2.AsyncClient(
            headers={"Authorization": "Bearer " + tokens["support-bot"]}, trust_env=False
        )
        async with Client(
            streamable_http_client(gateway.agents + "/_tillkeeper/mcp", http_client=http)
        ) as mcp:
            tools = {tool.name: tool for tool in (await mcp.list_tools()).tools}
            assert "stripe_create_refund" in tools
            small = await mcp.call_tool("stripe_create_refund", {"charge": charge, "amount": 1999})
            assert not small.is_error
            held = await mcp.call_tool("stripe_create_refund", {"charge": charge, "amount": 15000})
            assert paid() == [1999]
            call = held.structured_content["error"]["call"]
            approve(call)
            result = await mcp.call_tool("tillkeeper_get_call", {"id": call})
            assert "We have issued your refund of 150.00 USD." in result.content[-1].text

    asyncio.run(over_mcp())
    sdk = client(gateway.agents, tokens["support-bot"])
    assert sdk.refunds.create({"charge": charge, "amount": 500}).amount == 500
    with pytest.raises(stripe.StripeError, match="It repeats call_"):
        sdk.refunds.create({"charge": charge, "amount": 15000})
    assert paid() == [500, 1999, 15000]
