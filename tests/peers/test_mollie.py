"""Mollie's own Python SDK against a stand-in. The pack is a copy in a folder, as a user's own would be."""

import hmac
import json
import shutil

import pytest
import yaml
from harness import ROOT, fetch, token
from mollie.api.client import Client
from mollie.api.error import ConflictError, ResponseError, UnauthorizedError
from mollie_stand_in import KEY, Mollie

HOOK = "a-signing-secret"
POLICY = """
version: 1
rules:
  - { name: reads, for: read, effect: allow }
  - { name: small, for: refund, up_to: 100 EUR, effect: allow }
  - { name: large, for: refund, over: 100 EUR, effect: hold, approvers: { roles: [finance] } }
"""


@pytest.fixture
def stand_in(gateway):
    shutil.copytree(ROOT / "policies/packs/mollie", gateway.folder / "config/my-pack")
    server = Mollie()
    yield server
    server.shutdown()


@pytest.fixture
def client(gateway, stand_in):
    upstream = {"url": stand_in.url, "pack": "./my-pack", "auth": {"bearer": "key"}, "webhook_secret": "hook"}
    gateway.start({"psp": upstream}, POLICY, {"key": KEY, "hook": HOOK})
    client = Client(api_endpoint=gateway.agents + "/psp", timeout=90)
    client.set_api_key("test_" + token("bot"))
    return client


def euros(value):
    return {"value": value, "currency": "EUR"}


def refund(client, value, key="", **more):
    return client.payments.get("tr_1").refunds.create({"amount": euros(value), **more}, idempotency_key=key)


def calls(gateway):
    """Each refund's call, by its amount."""
    return {call["amount"]["text"]: call for call in gateway.api("/v1/calls")["data"] if call["amount"]}


def event(kind, entity, thin=False):
    document = {"resource": "event", "id": "event_1", "type": kind, "entityId": entity["id"]}
    return json.dumps(document if thin else document | {"_embedded": {"entity": entity}}).encode()


def sign(body, secret=HOOK):
    return "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def post(gateway, body, signature):
    """The status, and the settlement of the one call."""
    headers = {"X-Mollie-Signature": signature} if signature else {}
    status, _ = fetch(gateway.agents + "/_tillkeeper/webhooks/psp", body, headers)
    [call] = calls(gateway).values()
    return status, call["settlement"]


def test_allowed_held_approved_and_paid_once(gateway, stand_in, client):
    assert refund(client, "19.99", description="Late", metadata={"ticket": {"id": 7}}).id == "re_1"
    with pytest.raises(ResponseError, match="Held for approval as call_") as held:
        refund(client, "240.00", "large")
    assert held.value.status == 403
    assert len(stand_in.writes) == 1

    call = gateway.approve(gateway.held())
    assert (call["amount"]["text"], call["subject"], call["customer"]) == ("240.00 EUR", "tr_1", "cst_1")
    assert refund(client, "240.00", "large").id == "re_2"
    # The SDK makes up a new key for each call, so only the amount and the payment show that this is a repeat.
    with pytest.raises(ResponseError, match=call["id"]):
        refund(client, "240.00")
    assert (len(stand_in.writes), len(stand_in.refunds)) == (2, 2)


def test_a_lost_reply_is_sent_again_with_the_same_key(gateway, stand_in, client):
    stand_in.lose_next = True
    with pytest.raises(ResponseError):
        refund(client, "19.99", "once")
    gateway.reaches(calls(gateway)["19.99 EUR"]["id"], "succeeded")
    assert refund(client, "19.99", "once").id == "re_1"
    first, second = stand_in.writes
    assert first == second
    assert len(stand_in.refunds) == 1


def test_a_duplicate_has_failed_and_another_conflict_is_sent_again(gateway, stand_in, client):
    stand_in.refuse_next = 409, "A duplicate refund has been detected"
    with pytest.raises(ConflictError, match="A duplicate refund"):
        refund(client, "1.00")
    assert calls(gateway)["1.00 EUR"]["state"] == "failed"

    stand_in.refuse_next = 409, "A request with this key is still running"
    with pytest.raises(ResponseError):
        refund(client, "2.00")
    gateway.reaches(calls(gateway)["2.00 EUR"]["id"], "succeeded")
    assert (len(stand_in.writes), len(stand_in.refunds)) == (3, 1)


def test_what_moves_other_money_is_refused(stand_in, client):
    reversal = {"amount": euros("5.00"), "source": {"type": "organization", "organizationId": "org_1"}}
    for name, value in {"reverseRouting": True, "routingReversals": [reversal], "testmode": True}.items():
        with pytest.raises(ResponseError, match=name):
            refund(client, "5.00", **{name: value})
    with pytest.raises(ResponseError, match="currency of its payment"):
        refund(client, "5.00", amount={"value": "500", "currency": "JPY"})
    assert stand_in.writes == []


def test_the_agents_token_takes_each_prefix(stand_in, client):
    client.set_api_key("live_" + token("bot"))
    assert client.payments.get("tr_1").is_paid()
    client.set_access_token("access_" + token("bot"))
    assert client.payments.get("tr_1").is_paid()
    client.set_api_key("test_" + token("stranger"))
    with pytest.raises(UnauthorizedError):
        client.payments.get("tr_1")
    assert len(stand_in.reads) == 2


def test_the_reads_work_and_hide_what_is_private(stand_in, client):
    for value in "1.00", "2.00", "3.00":
        stand_in.pay(euros(value))
    payment = client.payments.get("tr_1", embed="refunds,chargebacks")
    [listed] = client.customers.get(payment.customer_id).payments.list(limit=5, sort="desc")
    assert "private" not in json.dumps([payment, listed]).lower()
    assert payment.refunds.get("re_1").amount == euros("1.00")
    assert [one.id for one in payment.refunds.list()] == ["re_3", "re_2"]
    assert [one.id for one in payment.refunds.list(**{"from": "re_1"})] == ["re_1"]
    assert len(payment.chargebacks.list()) == 0

    with pytest.raises(ResponseError):
        client.payments.list()
    assert len(stand_in.reads) == 7


def test_a_signed_event_settles_a_refund_and_a_forged_one_does_not(gateway, stand_in, client):
    entity = dict(refund(client, "19.99"))
    paid = event("refund.refunded", entity | {"status": "refunded"})
    failed = event("refund.failed", entity | {"status": "failed"})
    for forged in None, "sha256=", sign(paid), sign(failed, "another-secret"):
        assert post(gateway, failed, forged) == (401, "submitted")
    # The older webhooks are an unsigned form.
    assert post(gateway, b"id=tr_1", None) == (401, "submitted")

    reads = len(stand_in.reads)
    assert post(gateway, paid, sign(paid)) == (200, "confirmed")
    # While a secret is being replaced, an event is signed with both.
    assert post(gateway, failed, f"{sign(failed, 'the-next-secret')}, {sign(failed)}") == (200, "reversed")
    assert post(gateway, paid, sign(paid).removeprefix("sha256=")) == (200, "reversed")
    assert len(stand_in.reads) == reads


def test_a_thin_event_is_looked_up(gateway, stand_in, client):
    entity = refund(client, "19.99")
    stand_in.refunds["re_1"]["status"] = "refunded"
    stand_in.reads.clear()
    other = event("refund.refunded", {"id": "re_9"}, thin=True)
    assert post(gateway, other, sign(other)) == (200, "submitted")
    paid = event("refund.refunded", entity, thin=True)
    assert post(gateway, paid, sign(paid)) == (200, "confirmed")
    failed = event("refund.failed", entity, thin=True)
    assert post(gateway, failed, sign(failed)) == (200, "reversed")
    assert stand_in.reads == ["/v2/payments/tr_1/refunds/re_1"]


def test_reconcile_finds_a_bypass_and_a_late_failure_on_two_pages(gateway, stand_in, client):
    stand_in.pay(euros("7.00"))
    for value in "1.00", "2.00", "3.00":
        refund(client, value)
    stand_in.refunds["re_2"]["status"] = "failed"
    stand_in.refunds["re_3"]["status"] = "refunded"
    stand_in.reads.clear()

    report = gateway.run("reconcile", "psp", status=1)
    findings = [line.split()[:2] for line in report.splitlines()[1:-1]]
    assert sorted(findings) == [["bypass", "re_1"], ["reversed", "re_2"]]
    assert stand_in.reads == ["/v2/refunds?limit=250", "/v2/refunds?from=re_2&limit=2"]
    settlements = {amount: call["settlement"] for amount, call in calls(gateway).items()}
    assert settlements == {"1.00 EUR": "reversed", "2.00 EUR": "confirmed", "3.00 EUR": "submitted"}
    assert len(stand_in.writes) == 3


def test_past_refunds_are_backtested_by_reads_alone(gateway, stand_in, client):
    for value in "7.00", "8.00", "150.00":
        stand_in.pay(euros(value))
    found = json.loads(gateway.run("policy", "backtest", "--provider", "psp", "--json"))
    assert (found["calls"], found["unchanged"], found["cannot_tell"]) == (3, 2, {})
    assert found["newly_held"] == {"calls": 1, "amount": {"EUR": 15000}}
    assert stand_in.writes == []


def test_doctor_names_a_missing_right(gateway, stand_in, client):
    gateway.run("doctor")
    stand_in.forbidden = "/v2/customers"
    assert "customers.read" in gateway.run("doctor", status=1)
    assert stand_in.writes == []


def test_init_writes_a_set_up_that_passes_its_own_tests(gateway, stand_in):
    (gateway.folder / "config/my-pack").rename(gateway.folder / "my-pack")
    assert "secret set mollie-key" in gateway.run("init", "--pack", "./my-pack")
    config = yaml.safe_load((gateway.folder / "config/tillkeeper.yaml").read_text())
    upstream = config["upstreams"]["mollie"]
    assert upstream["pack"].endswith("my-pack")
    upstream["url"] = stand_in.url
    gateway.write("config/tillkeeper.yaml", json.dumps(config))

    gateway.run("policy", "test", "--strict")
    gateway.run("policy", "test", "--pack", "./my-pack")
    assert stand_in.reads == []
