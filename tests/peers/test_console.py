"""The console, in Chromium."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from browsing import click, findings, in_a_new_tab
from harness import HERE, PEOPLE, digest, free_port, hold
from playwright.sync_api import expect

BANK = """
version: 1
tools:
  pay:
    upstream: bank
    route: POST /payments
    args: { properties: { order: { type: string }, amount: { type: integer } } }
    subject: args.order
    amount: { value: args.amount, currency: USD, unit: major }
rules: [{ name: payments, for: pay, effect: allow }]
"""


def test_a_hold_appears_and_is_approved_or_rejected_by_keyboard(gateway, shop, visit):
    page = visit("lead-2")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    first, second = hold(gateway, 1, 240), hold(gateway, 2, 120.5)
    expect(page.get_by_role("link", name="120.50 USD")).to_be_visible()
    for key in "j", "Enter":
        page.keyboard.press(key)
    page.wait_for_url(f"**/calls/{first}")
    expect(page.get_by_role("heading", level=1)).to_have_text("240.00 USD")
    page.keyboard.press("a")
    assert shop() == 0
    page.keyboard.press("Enter")
    expect(page.get_by_text("It was approved by lead-2. It was paid.")).to_be_visible()
    with page.expect_download() as receipt:
        page.get_by_role("link", name="Download receipt").click()
    assert "by lead-2" in gateway.run(
        "audit", "verify", receipt.value.path(), "--key", gateway.run("audit", "keys")
    )

    page.get_by_role("link", name="Next: 120.50 USD").click()
    page.get_by_label("Comment").fill("Seen before.")
    # Enter in the suggestion's field decides nothing.
    for key in "Tab", "Enter", "Tab", *"No.", "Tab", *"60", "Enter", "Tab", "Enter":
        page.keyboard.press(key)
    rejected = gateway.reaches(second, "rejected")
    assert (rejected["reasons"], rejected["suggested"]["minor"]) == (["No."], 6000)
    assert rejected["history"][-1]["comment"] == "Seen before."
    assert shop() == 1


def test_many_are_decided_at_once_with_their_total_shown(gateway, shop, visit):
    calls = [hold(gateway, order, amount) for order, amount in enumerate([100.1, 200.2, 150], 1)]
    page = visit("lead-2")
    for key in "jxjxjx":
        page.keyboard.press(key)
    expect(page.locator("output")).to_have_text("3 chosen: 450.30 USD")
    click(page, "Review")
    gateway.api(f"/v1/calls/{calls[2]}/cancel", {})
    click(page, "Approve 450.30 USD")
    expect(page.get_by_role("heading", level=1)).to_have_text("300.30 USD")
    expect(page.get_by_text("Left out. It no longer waits.")).to_be_visible()
    assert [gateway.reaches(call, "succeeded")["state"] for call in calls[:2]] == ["succeeded"] * shop()


@pytest.fixture
def unknown(gateway, visit):
    """Three payments that a bank answered with a 5xx."""
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as bank:
        threading.Thread(target=bank.serve_forever, daemon=True).start()
        gateway.write("policies/bank.yaml", BANK)
        upstreams = json.loads((gateway.folder / "config/tillkeeper.yaml").read_text())["upstreams"]
        gateway.change(upstreams=upstreams | {"bank": {"url": f"http://127.0.0.1:{bank.server_port}"}})
        replies = [gateway.agent("/bank/payments", {"order": f"b-{n}", "amount": n}) for n in (10, 20, 40)]
        bank.shutdown()
    return [reply["error"]["call"] for _, reply in replies]


@pytest.mark.parametrize("width", [375, 1280])
def test_an_admin_resolves_many_unknown_outcomes_at_once(gateway, visit, unknown, width, tmp_path):
    page = visit("ops-1", "/calls?state=outcome_unknown", viewport={"width": width, "height": 700})
    page.goto("/calls?state=outcome_unknown")
    for amount in "10.00", "20.00", "40.00":
        page.get_by_label(f"Choose {amount} USD").check()
    expect(page.locator("output")).to_have_text("3 chosen: 70.00 USD")
    page.screenshot(path=tmp_path / "chosen.png")
    click(page, "Resolve")
    expect(page.get_by_role("heading", level=1)).to_have_text("70.00 USD")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.screenshot(path=tmp_path / "confirm.png")

    gateway.api(f"/v1/calls/{unknown[2]}/resolve", {"outcome": "succeeded"})
    page.get_by_label("What the provider showed").fill("None is in the bank's list")
    click(page, "None was paid")
    expect(page.get_by_role("heading", level=1)).to_have_text("30.00 USD")
    expect(page.get_by_text("Left out.")).to_have_count(1)
    page.screenshot(path=tmp_path / "resolved.png")
    assert [gateway.call(call)["state"] for call in unknown] == ["failed", "failed", "succeeded"]


def test_a_quorum_of_three(gateway, shop, visit):
    call = hold(gateway, 1, 290)
    for number in 1, 2, 3:
        assert shop() == 0
        page = visit(f"finance-{number}", f"/calls/{call}")
        click(page, "Approve 290.00 USD")
        expect(page.get_by_text(f"{number} of 3", exact=True)).to_be_visible()
    gateway.reaches(call, "succeeded")
    assert shop() == 1


def test_a_stale_page_is_refused_and_the_change_is_shown(gateway, shop, visit):
    call = hold(gateway, 1, 240)
    stale = visit("lead-2", f"/calls/{call}")
    assert gateway.agent("/shop/refunds", {"order_id": "o-1", "amount": 10})[0] == 200
    click(visit("finance-1", f"/calls/{call}"), "Approve")
    expect(stale.get_by_text("This call has moved on")).to_be_visible()
    gateway.reaches(call, "pending_approval")
    click(stale, "Approve")
    stale.get_by_role("link", name="Look at it again").click()
    expect(stale.locator(".flagged")).to_contain_text(re.compile("refunded_cents *0.00 USD → 10.00 USD"))
    assert (gateway.call(call)["signatures"], shop()) == ([], 1)


def test_a_passkey_is_enrolled_once_signs_in_and_approves_only_its_own_call(gateway, shop, visit):
    link = "/enrol#" + gateway.run("passkey", "enrol", "finance-1").split("#")[1].strip()
    page = visit(path=link)
    # As in Safari before 18.4.
    page.add_init_script(
        "delete PublicKeyCredential.parseCreationOptionsFromJSON;"
        "delete PublicKeyCredential.prototype.toJSON;"
        "delete PublicKeyCredential.parseRequestOptionsFromJSON"
    )
    page.reload()
    device = page.context.new_cdp_session(page)
    device.send("WebAuthn.enable")
    options = {
        "protocol": "ctap2",
        "transport": "internal",
        "hasUserVerification": True,
        "isUserVerified": True,
    }
    device.send("WebAuthn.addVirtualAuthenticator", {"options": options})
    click(page, "Create a passkey")
    expect(page.get_by_text("Your passkey is enrolled")).to_be_visible()
    page.get_by_label("Name or email").fill("finance-1")
    click(page, "Sign in with a passkey")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    page.goto(link)
    click(page, "Create a passkey")
    expect(page.get_by_role("alert")).to_contain_text("has been used")

    # An assertion for one call is posted to another.
    call, other = hold(gateway, 1, 280), hold(gateway, 2, 280)
    page.goto(f"/calls/{call}")
    digests = [gateway.call(one)["digest"] for one in (call, other)]

    def post_to_the_other(route, request):
        # The page also asks this address for news of the call.
        if request.method != "POST":
            return route.continue_()
        route.continue_(url=request.url.replace(call, other), post_data=request.post_data.replace(*digests))

    page.route(f"**/calls/{call}", post_to_the_other)
    click(page, "with a passkey")
    expect(page.get_by_role("alert")).to_contain_text("was for something else")
    page.unroute(f"**/calls/{call}")

    page.goto(f"/calls/{call}")
    click(page, "Approve 280.00 USD with a passkey")
    assert gateway.reaches(call, "succeeded")["signatures"][0]["passkey"]
    [record] = gateway.api("/v1/audit?event=call.signed")["data"]
    proof = record["details"]["passkey"]
    signed = proof["assertion"]["response"]
    assert proof["bound_to"] == {"decision": "approve", "call": call, "digest": digests[0]}
    assert (
        json.loads(base64.urlsafe_b64decode(signed["clientDataJSON"] + "=="))["challenge"]
        == proof["challenge"]
    )
    assert (
        base64.urlsafe_b64decode(signed["authenticatorData"] + "==")[:32]
        == hashlib.sha256(b"localhost").digest()
    )
    assert shop() == 1

    gateway.run("passkey", "remove", "finance-1")
    page = in_a_new_tab(page, "/")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_companys_login_gives_roles_by_group_and_knows_an_owner(gateway, shop, visit, spawn):
    port, control = free_port(), free_port()
    spawn(port, "node", HERE / "oidc.mjs", port, f"http://localhost:{control}/login/callback")
    people = {
        name: {"roles": role, "token_sha256": digest(name), "email": f"{name}@example.com"}
        for name, role in PEOPLE.items()
    }
    login = {
        "issuer": f"http://127.0.0.1:{port}",
        "client_id": "desk",
        "client_secret": "desk",
        "groups": {"lead": "support-lead", "finance": "finance"},
    }
    gateway.run("secret", "set", "desk", given="desk secret+/")
    gateway.change(
        people=people, login=login, listen={"agents": "127.0.0.1:0", "control": f"127.0.0.1:{control}"}
    )
    call = hold(gateway, 1, 240)

    def sign_in(name, call=call):
        page = visit(path=f"/calls/{call}")
        page.get_by_role("link", name="Continue with your company").click()
        page.fill("[name=login]", name)
        page.fill("[name=password]", "any")
        click(page, "Sign-in")
        click(page, "Continue")
        return page

    expect(sign_in("sales-1").get_by_role("alert")).to_contain_text("none of your groups has a role")
    expect(sign_in("lead-unverified").get_by_role("alert")).to_contain_text("no verified email")
    expect(sign_in("lead-1").get_by_text("You own this agent")).to_be_visible()
    expect(visit(path="/login/callback?code=a&state=b").get_by_role("alert")).to_contain_text(
        "not begun in this browser"
    )
    page = sign_in("lead-9")
    click(page, "Approve")
    assert gateway.reaches(call, "succeeded")["signatures"][0]["person"] == "lead-9@example.com"

    # One human, under two addresses.
    three = hold(gateway, 2, 290)
    for address in "finance-7@example.com", "finance-7@new.example.com":
        signer = sign_in("finance-7", three)
        expect(signer.locator(".who")).to_contain_text(address)
        if "new" not in address:
            click(signer, "Approve")
        expect(signer.get_by_text("You have signed")).to_be_visible()
        gateway.write("moved", "")
    assert len(gateway.call(three)["signatures"]) == 1

    gateway.change(people={**people, "lead-9@example.com": {"blocked": True}})
    page = in_a_new_tab(page, "/")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_admin_explains_freezes_searches_and_exports(gateway, shop, visit):
    call, page = hold(gateway, 7, 240), visit("ops-1", "/policy")
    order = {"id": "o-1", "currency": "USD", "total_cents": 90000, "refunded_cents": 0, "disputed": False}
    page.get_by_label("Its tool").select_option("refund_order")
    page.get_by_role("textbox", name="Arguments").fill('{"order_id": "o-1", "amount": 800}')
    page.get_by_role("textbox", name="Facts").fill(json.dumps({"order": order}))
    click(page, "Explain")
    expect(page.get_by_role("status")).to_contain_text("It needs 1 of finance")
    page.get_by_label("Why").press("Enter")
    page.get_by_label("Why").fill("An incident")
    page.get_by_label("Why").press("Enter")
    expect(page.get_by_role("link", name="Go back")).to_be_visible()
    assert gateway.api("/v1/freezes")["data"] == []
    click(page, "Freeze")
    expect(page.locator("#freezes")).to_contain_text("All writes: An incident")
    page.goto("/calls?find=c-7")
    expect(page.get_by_text("Writes are frozen")).to_be_visible()
    with page.expect_download() as sheet:
        page.get_by_role("link", name="Export CSV").click()
    assert call in sheet.value.path().read_text()
    page.goto("/policy")
    click(page, "Lift")
    expect(page.get_by_text("Nothing is frozen")).to_be_visible()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [375, 1280])
def test_no_view_has_a_serious_axe_finding_or_scrolls_sideways(gateway, visit, scheme, width):
    screen = {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
    page = visit("ops-1", **screen)

    def findings_on(*paths):
        for path in paths:
            page.goto(path)
            yield from findings(page)

    views = ["/", "/calls", "/audit", "/dashboard", "/dashboard/rules", "/findings", "/policy", "/account"]
    assert list(findings_on(*views, "/login", "/enrol", "/calls/nothing")) == []
    calls = [hold(gateway, order, 240) for order in (1, 2)] + [hold(gateway, 3, 9000)]
    gateway.approve(calls[0])
    gateway.api("/v1/freezes", {})
    assert list(findings_on(*views, *(f"/calls/{call}" for call in calls))) == []
    page = visit("lead-2", **screen)
    assert list(findings_on("/", f"/calls/{calls[1]}")) == []
