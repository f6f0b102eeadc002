"""Each provider's own Python SDK, against a stand-in. One rule governs all four."""

import hmac
import json
import time
from base64 import b64encode
from datetime import UTC, datetime

import Adyen
import pytest
import square
import stripe
from harness import fetch, token, until
from paypalserversdk.configuration import Configuration, Environment, Server
from paypalserversdk.http.auth.o_auth_2 import ClientCredentialsAuthCredentials
from paypalserversdk.models.money import Money
from paypalserversdk.models.refund_request import RefundRequest
from paypalserversdk.paypal_serversdk_client import PaypalServersdkClient
from square.utils.webhooks_helper import verify_signature
from stand_in import StandIn

HOOK = "00ff00ff00ff"
POLICY = """
version: 1
rules:
  - { name: small, for: refund, up_to: 100 USD, effect: allow }
  - { name: large, for: refund, over: 100 USD, effect: hold, approvers: { roles: [finance] } }
extend: [{ for: paypal_create_refund, customer: facts.capture.custom_id }]
limits:
  - { name: each, for: refund, when: call.customer != null, per: [call.customer],
      window: 24h, total: 300 USD, effect: deny }
"""


@pytest.fixture
def stand_in(gateway):
    server = StandIn()
    auth = {
        "stripe": {"bearer": "key"},
        "adyen": {"headers": {"X-API-Key": "key"}},
        "paypal": {"oauth2": "pair", "token_url": server.url + "/v1/oauth2/token"},
        "square": {"bearer": "key"},
    }
    upstreams = {
        name: {"url": server.url, "pack": name, "auth": auth[name], "webhook_secret": "hook"} for name in auth
    }
    gateway.accounts = ["Shop"]
    gateway.start(upstreams, POLICY, {"key": "real-key", "pair": "id:real-secret", "hook": HOOK})
    yield server
    server.shutdown()


def by_stripe(url, cents, key):
    client = stripe.StripeClient(token("bot"), base_addresses={"api": url + "/stripe"}, max_network_retries=2)
    return client.v1.refunds.create({"charge": "ch_1", "amount": cents}, {"idempotency_key": key}).id


def by_adyen(url, cents, key):
    api = Adyen.Adyen(xapikey=token("bot"), platform="test").checkout.modifications_api
    api.baseUrl = url + "/adyen/v72"
    request = {"merchantAccount": "Shop", "amount": {"value": cents, "currency": "USD"}}
    return api.refund_captured_payment(request, "P1", idempotency_key=key).message["pspReference"]


def by_paypal(url, cents, key):
    Configuration.environments = {
        environment: {Server.DEFAULT: url + "/paypal"} for environment in Environment
    }
    credentials = ClientCredentialsAuthCredentials(
        o_auth_client_id="agent", o_auth_client_secret=token("bot")
    )
    options = {"capture_id": "C1", "paypal_request_id": key}
    if cents:
        options["body"] = RefundRequest(amount=Money("USD", f"{cents // 100}.{cents % 100:02}"))
    client = PaypalServersdkClient(client_credentials_auth_credentials=credentials)
    return client.payments.refund_captured_payment(options).body.id


def by_square(url, cents, key):
    refunds = square.Square(token=token("bot"), base_url=url + "/square").refunds
    money = {"amount": cents, "currency": "USD"}
    return refunds.refund_payment(idempotency_key=key, payment_id="P1", amount_money=money).refund.id


EVERY_SDK = pytest.mark.parametrize("send", [by_stripe, by_adyen, by_paypal, by_square])


@EVERY_SDK
def test_allowed_held_approved_and_paid_once(gateway, stand_in, send, monkeypatch):
    assert send(gateway.agents, 1999, "small") == "R1"
    with monkeypatch.context() as patch, pytest.raises(Exception, match="Held for approval as call_"):
        # Every SDK here pauses before it retries.
        patch.setattr(time, "sleep", lambda _: pytest.fail("the SDK retried a hold"))
        send(gateway.agents, 24000, "large")
    assert len(stand_in.received) == 1

    # The provider pays and its reply is lost, so the gateway sends the same key again.
    stand_in.lose_next = True
    assert gateway.approve(gateway.held())["amount"]["text"] == "240.00 USD"
    assert send(gateway.agents, 24000, "large") == "R2"
    assert (len(stand_in.received), len(stand_in.paid)) == (3, 2)


def test_one_customer_limit_spans_stripe_and_paypal(gateway, stand_in):
    for send, cents in (by_stripe, 10000), (by_paypal, 10000), (by_stripe, 9000):
        send(gateway.agents, cents, str(cents) + send.__name__)
    # No amount is an empty body, which is judged as the whole capture.
    for cents in 1001, None:
        with pytest.raises(Exception, match="limit_exceeded"):
            by_paypal(gateway.agents, cents, "last")
    assert len(stand_in.paid) == 3


def stripe_event(url, good):
    body = json.dumps(
        {"data": {"object": {"object": "refund", "id": "R1", "status": "succeeded" if good else "failed"}}}
    )
    now = int(time.time())
    header = f"t={now},v1=" + hmac.new(HOOK.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
    stripe.WebhookSignature.verify_header(body, header, HOOK)
    return body, {"Stripe-Signature": header}


def adyen_event(url, good):
    item = {"pspReference": "R1", "originalReference": "P1", "merchantAccountCode": "Shop", "success": "true"}
    item |= {"eventCode": "REFUND" if good else "REFUND_FAILED", "amount": {"value": 500, "currency": "USD"}}
    item["additionalData"] = {"hmacSignature": Adyen.util.generate_notification_sig(item, HOOK).decode()}
    return json.dumps({"notificationItems": [{"NotificationRequestItem": item}]}), {}


def paypal_event(url, good):
    body = json.dumps(
        {"resource_type": "refund", "resource": {"id": "R1", "status": "COMPLETED" if good else "FAILED"}}
    )
    names = ["Auth-Algo", "Cert-Url", "Transmission-Id", "Transmission-Sig", "Transmission-Time"]
    return body, {f"PayPal-{name}": "good" for name in names}


def square_event(url, good):
    body = json.dumps(
        {"data": {"object": {"refund": {"id": "R1", "status": "COMPLETED" if good else "FAILED"}}}}
    )
    signature = b64encode(hmac.digest(HOOK.encode(), (url + body).encode(), "sha256")).decode()
    assert verify_signature(
        request_body=body, signature_header=signature, signature_key=HOOK, notification_url=url
    )
    return body, {"X-Square-HmacSha256-Signature": signature}


@EVERY_SDK
def test_a_signed_event_settles_a_refund(gateway, stand_in, send):
    name = send.__name__.removeprefix("by_")
    url, event = f"{gateway.agents}/_tillkeeper/webhooks/{name}", globals()[f"{name}_event"]
    send(gateway.agents, 500, "k")

    def post(body, headers):
        status, _ = fetch(url, body.encode(), headers)
        return status, gateway.api("/v1/calls")["data"][0]["settlement"]

    body, headers = event(url, False)
    forged = body.replace('"R1"', '"R1", "x": 1').replace("500", "501")
    assert post(forged, {key: value.replace("good", "bad") for key, value in headers.items()}) == (
        401,
        "submitted",
    )
    assert [post(*event(url, good)) for good in (True, False, True)] == [
        (200, "confirmed"),
        (200, "reversed"),
        (200, "reversed"),
    ]


def test_squares_past_refunds_are_backtested(gateway, stand_in):
    now = datetime.now(UTC).isoformat()
    listed = {"status": "COMPLETED", "payment_id": "P1", "created_at": now}
    refunds = [
        listed | {"id": f"R{cents}", "amount_money": {"amount": cents, "currency": "USD"}}
        for cents in (500, 15000)
    ]
    stand_in.pages = {"": {"refunds": refunds}}
    found = json.loads(gateway.run("policy", "backtest", "--provider", "square", "--json"))
    assert (found["calls"], found["unchanged"], found["cannot_tell"]) == (2, 1, {})
    assert found["newly_held"] == {"calls": 1, "amount": {"USD": 15000}}


def test_reconcile_pages_through_square_and_says_what_it_cannot_check(gateway, stand_in):
    def listed(id):
        return {
            "id": id,
            "status": "COMPLETED",
            "payment_id": "P1",
            "amount_money": {"amount": 500, "currency": "USD"},
        }

    by_square(gateway.agents, 500, "k")
    stand_in.pages = {
        "": {"refunds": [listed("R1")], "cursor": "b"},
        "b": {"refunds": [listed("R9")], "cursor": "c"},
        "c": {},
    }
    assert "bypass  R9" in gateway.run("reconcile", "square", status=1)
    until(lambda: gateway.api("/v1/calls")["data"][0]["settlement"] == "confirmed")
    assert "no list of refunds" in gateway.run("reconcile", "adyen", status=1)
    assert "no list of refunds" in gateway.run("reconcile", "paypal")
