"""Shopify's own clients, through the gateway, against a stand-in that runs Shopify's schema."""

import hmac
import json
import re
import sqlite3
import time
import urllib.error
from base64 import b64encode
from contextlib import closing
from decimal import Decimal

import httpx
import pytest
import shopify
import stripe
from harness import ROOT, fetch, node, token, until
from shopify_app import ShopifyApp
from shopify_setup import (
    POLICY,
    REFUND,
    SECRETS,
    UNKEYED_REFUND,
    by_name,
    code,
    last_call,
    open_shop,
    post,
    refund_of,
    upstream,
    usd,
)
from shopify_stand_in import EMAIL, GIFT_CARD_CODE, gid
from stand_in import StandIn

CANCEL = """
mutation($id: ID!) {
  orderCancel(orderId: $id, reason: CUSTOMER, restock: true,
    refundMethod: {originalPaymentMethodsRefund: true})
  @idempotent(key: "cancel") { job { id } orderCancelUserErrors { message } }
}"""


@pytest.fixture
def store(gateway, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with open_shop() as shop:
        gateway.start({"shopify": upstream(shop)}, POLICY, SECRETS)
        yield shop


def by_node(gateway, query, variables, version="2026-10"):
    request = {"query": query, "variables": variables, "version": version}
    reply = node("shopify.mjs", url=gateway.agents, token=token("bot"), **request)
    return reply["status"], reply["body"]


def by_shopify_api(gateway, query, variables, version="2026-10"):
    shopify.ShopifyResource.site = f"{gateway.agents}/admin/api/{version}"
    shopify.ShopifyResource.headers["X-Shopify-Access-Token"] = token("bot")
    try:
        return 200, json.loads(shopify.GraphQL().execute(query, variables))
    except urllib.error.HTTPError as error:
        # The client prints the body and drops it. The headers say as much.
        held = error.headers["Tillkeeper-State"] == "pending_approval"
        return error.code, {"errors": [{"extensions": {"code": "approval_required" if held else None}}]}


class ToGateway(httpx.HTTPTransport):
    def __init__(self, url):
        super().__init__()
        self.url = httpx.URL(url)

    def handle_request(self, request):
        request.url = self.url.copy_with(path=request.url.path)
        return super().handle_request(request)


def by_shopify_app(gateway, query, variables, version="2026-10"):
    with httpx.Client(transport=ToGateway(gateway.agents), trust_env=False) as http:
        result = ShopifyApp("unused", "unused").admin_graphql_request(
            query, "unused", token("bot"), version, variables=variables, http_client=http
        )
    return result.response.status, json.loads(result.response.body or "null")


EVERY_CLIENT = pytest.mark.parametrize("send", [by_node, by_shopify_api, by_shopify_app])


def refund(gateway, key, *amounts, send=post, **more):
    return send(gateway, REFUND, {"input": refund_of(*amounts, **more), "key": key})


def refund_id(reply):
    assert reply[0] == 200, reply
    return reply[1]["data"]["refundCreate"]["refund"]["id"]


@EVERY_CLIENT
def test_allowed_held_approved_and_paid_once(gateway, store, send):
    assert refund_id(refund(gateway, "small", "19.99", send=send)) == gid("Refund", 1)
    credit = [{"storeCreditRefund": {"amount": usd("180.00")}}]
    held = refund(gateway, "large", 60, refundMethods=credit, send=send)
    assert (held[0], code(held)) == (403, "approval_required")
    assert store.sent("refundCreate") == ["small"]

    # The shop pays and its reply is lost, so the gateway sends the same key again.
    store.faults["refundCreate"] = ["lose"]
    call = gateway.approve(gateway.held())
    assert (call["amount"]["text"], call["subject"]) == ("240.00 USD", gid("Order"))
    assert refund_id(refund(gateway, "large", 60, refundMethods=credit, send=send)) == gid("Refund", 2)
    assert store.sent("refundCreate") == ["small", "large", "large"]
    assert store.paid == [Decimal("19.99"), 60, 180]


@EVERY_CLIENT
def test_user_errors_in_a_200_are_a_failure(gateway, store, send):
    store.faults["refundCreate"] = ["refuse"]
    status, body = refund(gateway, "first", "20.00", send=send)
    assert (status, len(body["data"]["refundCreate"]["userErrors"])) == (200, 1)
    assert (last_call(gateway)["state"], store.paid) == ("failed", [])
    # What failed is no original, so this is no repeat.
    refund_id(refund(gateway, "second", "20.00", send=send))
    assert store.paid == [20]


@pytest.mark.parametrize("query", [REFUND, UNKEYED_REFUND], ids=["keyed", "unkeyed"])
def test_the_node_clients_own_retry_pays_nothing_more(gateway, store, query):
    variables = {"input": refund_of("20.00")} | ({"key": "k"} if query == REFUND else {})
    request = {"query": query, "variables": variables, "version": "2026-01", "loseFirstReply": True}
    reply = node("shopify.mjs", url=gateway.agents, token=token("bot"), **request)
    assert (reply["tries"], reply["status"]) == (2, 200 if query == REFUND else 403)
    assert (store.mutations(), store.paid) == (["refundCreate"], [20])


def test_what_shopify_would_pay_twice_is_resent_by_neither_the_client_nor_the_gateway(
    gateway, store, monkeypatch
):
    store.faults = {"refundCreate": ["lose", "lose"], "storeCreditAccountCredit": ["lose"]}
    # Shopify takes the directive on this mutation, and ignores it.
    credit = """mutation($id: ID!, $credit: StoreCreditAccountCreditInput!) {
      storeCreditAccountCredit(id: $id, creditInput: $credit) @idempotent(key: "c")
      { userErrors { message } } }"""
    pauses = []
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", pauses.append)
        assert by_shopify_app(gateway, UNKEYED_REFUND, {"input": refund_of("20.00")}, "2026-01")[0] != 200
        variables = {"id": gid("Customer"), "credit": {"creditAmount": usd("30")}}
        assert by_shopify_app(gateway, credit, variables)[0] != 200
    assert len(pauses) >= 2, "the client did not retry"

    # By the time that a later call has been resent, those two would have been.
    refund(gateway, "later", "40.00", order=2)
    gateway.reaches(last_call(gateway)["id"], "succeeded")
    assert len(gateway.api("/v1/calls?state=outcome_unknown")["data"]) == 2
    assert (store.sent("refundCreate"), store.paid) == ([None, "later", "later"], [20, 30, 40])


def test_a_refund_that_lacks_the_directive_fails_and_does_not_block_its_order(gateway, store):
    assert (
        "directive" in post(gateway, UNKEYED_REFUND, {"input": refund_of("20.00")})[1]["errors"][0]["message"]
    )
    assert last_call(gateway)["state"] == "failed"
    refund_id(refund(gateway, "k", "20.00"))


def test_the_token_is_fetched_once_and_again_when_it_expires_or_is_refused(gateway, store):
    for key in "12":
        refund_id(refund(gateway, key, key))
    assert len(store.tokens) == 1

    store.revoked, store.token_seconds = set(store.tokens), 1
    refund_id(refund(gateway, "3", "3"))
    fetched = len(store.tokens)
    assert fetched > 1
    until(
        lambda: (
            by_name(gateway, "get_job", id="gid://shopify/Job/1")[0] == 200 and len(store.tokens) > fetched
        )
    )
    assert store.paid == [1, 2, 3]


def test_a_throttled_call_leaves_its_key_free_and_an_approved_one_is_sent_later(gateway, store):
    store.faults["refundCreate"] = ["throttle"]
    assert code(refund(gateway, "small", "20.00")) == "THROTTLED"
    assert store.paid == []
    until(lambda: refund(gateway, "small", "20.00")[1].get("data"))

    refund(gateway, "large", "240.00")
    store.faults["refundCreate"] = ["throttle"]
    gateway.approve(gateway.held())
    assert (store.sent("refundCreate"), store.paid) == (["small", "small", "large", "large"], [20, 240])


def test_an_order_that_cannot_be_read_is_not_refunded(gateway, store):
    assert code(refund(gateway, "unknown", "20.00", order=99)) == "denied"
    store.faults["order"] = ["throttle"] * 20
    assert code(refund(gateway, "throttled", "20.00")) == "unavailable"
    assert store.mutations() == []


def test_a_refund_with_no_money_tells_nobody_that_they_were_paid(gateway, store):
    items = [{"lineItemId": gid("LineItem"), "quantity": 1}]
    refund_id(refund(gateway, "k", refundLineItems=items))
    call = last_call(gateway)
    assert (call["tool"], call["state"]) == ("shopify_record_refund", "succeeded")
    assert (call["amount"], call["settlement"], call["answer"], store.paid) == (None, None, None, [])
    gateway.run("reconcile", "shopify")


def test_a_total_that_leaves_out_what_is_pending_is_not_taken_for_what_was_paid(gateway, store):
    def partly_pending(*arguments, make=store.refund):
        made = make(*arguments)
        made["parts"][0]["status"] = "PENDING"
        return made

    store.refund = partly_pending
    made = refund(gateway, "k", "20.00", "5.00")[1]["data"]["refundCreate"]["refund"]
    assert made["totalRefundedSet"]["presentmentMoney"] == usd("5.00")
    assert last_call(gateway)["answer"] == "We have issued your refund of 25.00 USD."


def test_every_tool_can_be_called_by_name(gateway, store):
    order, customer, goods = gid("Order"), gid("Customer"), gid("Return")
    lines = {"orderId": order, "returnLineItems": [{"fulfillmentLineItemId": gid("Item"), "quantity": 1}]}
    returned = [{"returnLineItemId": gid("ReturnLineItem"), "quantity": 1}]
    cancel = {"reason": "CUSTOMER", "restock": True}

    def back(amount):
        return {
            "orderTransactions": [{"parentId": gid("OrderTransaction"), "transactionAmount": usd(amount)}]
        }

    store.refund(gid("Order", 3), ["493.01"])
    calls = {
        "create_refund": {"input": refund_of("1")},
        "record_refund": {"input": refund_of(shipping={"fullRefund": True})},
        "process_and_refund_return": {
            "input": {"returnId": goods, "financialTransfer": {"issueRefund": back(2)}}
        },
        "refund_return": {
            "returnRefundInput": {"returnId": goods, "returnRefundLineItems": returned, **back(3)}
        },
        "create_gift_card": {"input": {"customerId": customer, "initialValue": "4"}},
        "credit_gift_card": {"id": gid("GiftCard"), "creditInput": {"creditAmount": usd("5")}},
        "add_store_credit": {"id": gid("StoreCreditAccount"), "creditInput": {"creditAmount": usd("6")}},
        "cancel_and_refund_order": {"orderId": gid("Order", 3), "refund": True, **cancel},
        "cancel_order": {"orderId": gid("Order", 2), **cancel},
        "create_return": {"returnInput": lines},
        "request_return": {"input": lines},
        "approve_return": {"input": {"id": goods}},
        "decline_return": {"input": {"id": goods, "declineReason": "OTHER"}},
        "remove_from_return": {"returnId": goods, "returnLineItems": returned},
        "process_return": {"input": {"returnId": goods}},
        **{f"{verb}_return": {"id": goods} for verb in ("cancel", "close", "reopen", "get")},
        "calculate_return": {"input": lines},
        "list_returnable_fulfillments": {"orderId": order},
        "get_order": {"id": order},
        "get_customer": {"id": customer},
        "get_refund": {"id": gid("Refund")},
        "get_gift_card": {"id": gid("GiftCard")},
        "get_store_credit": {"id": gid("StoreCreditAccount")},
        "get_job": {"id": "gid://shopify/Job/0b0e"},
        "get_shop": {},
        "list_customer_orders": {"query": "customer_id:" + customer.rpartition("/")[2]},
        "search_orders": {"query": "name:#1001"},
        "search_customers": {"query": f"email:{EMAIL}", "first": 1},
        "find_customer": {"identifier": {"emailAddress": EMAIL}},
        "find_order": {"identifier": {"id": order}},
    }
    listed = gateway.agent("/_tillkeeper/tools")[1]["data"]
    assert {tool["name"] for tool in listed} == {f"shopify_{name}" for name in calls}
    for name, arguments in calls.items():
        status, call = by_name(gateway, name, **arguments)
        assert (status, call.get("state")) == (200, "succeeded"), (name, call)
        # The ids all pass for card numbers.
        assert "REDACTED" not in json.dumps(call), name
    assert store.paid[1:] == [1, 2, 3, 4, 5, 6, Decimal("6.99")]
    judged = [call["amount"]["minor"] for call in gateway.api("/v1/calls")["data"] if call["amount"]]
    assert sorted(judged) == [100, 200, 300, 400, 500, 600, 699]
    assert all(store.sent("refundCreate"))
    assert GIFT_CARD_CODE not in json.dumps(gateway.api("/v1/audit"))


def post_event(gateway, secret, **event):
    body = json.dumps({"order_id": int(gid("Order").rpartition("/")[2]), **event}).encode()
    signature = b64encode(hmac.digest(secret.encode(), body, "sha256")).decode()
    headers = {"X-Shopify-Hmac-Sha256": signature}
    request = {"method": "POST", "url": "/", "body": body.decode()}
    request["headers"] = headers | {"X-Shopify-Shop-Domain": "unused.myshopify.com"}
    assert ShopifyApp("unused", secret).verify_webhook_req(request).ok
    return fetch(f"{gateway.agents}/_tillkeeper/webhooks/shopify", body, headers)[0]


def test_events_under_either_secret_settle_a_refund_by_what_the_shop_says(gateway, store):
    store.refund_status = "PENDING"
    refund(gateway, "k", "20.00", "5.00")
    first, second = store.refunds[0]["parts"]
    transaction = {"kind": "refund", "status": "success", "admin_graphql_api_id": first["id"]}

    def settles(settlement):
        until(lambda: last_call(gateway)["settlement"] == settlement)

    assert post_event(gateway, "not-a-secret", **transaction) == 401
    assert post_event(gateway, SECRETS["hook"], **transaction | {"kind": "sale"}) == 200
    assert store.sent("refund") == []

    first["status"] = "SUCCESS"
    assert post_event(gateway, SECRETS["hook"], **transaction) == 200
    until(lambda: store.sent("refund"))
    assert last_call(gateway)["settlement"] == "submitted"

    second["status"] = "SUCCESS"
    assert post_event(gateway, SECRETS["old-hook"], admin_graphql_api_id=gid("Refund")) == 200
    settles("confirmed")

    first["status"] = "FAILURE"
    assert post_event(gateway, SECRETS["hook"], **transaction | {"status": "failure"}) == 200
    settles("reversed")
    # The customer has had a part of it.
    assert code(refund(gateway, "again", "20.00", "5.00")) == "duplicate"


def test_a_dispute_marks_the_orders_refunds(gateway, store):
    refund(gateway, "k", "20.00")
    assert post_event(gateway, SECRETS["hook"], id=7, type="chargeback", status="needs_response") == 200
    until(lambda: last_call(gateway)["disputed"])


def test_reconcile_finds_a_bypass_and_a_late_failure_on_any_page(gateway, store):
    refund(gateway, "k", "20.00", order=25)
    call = last_call(gateway)["id"]
    # This one was made long before the period, though its order has changed since.
    store.refund(gid("Order", 2), ["9.00"])["createdAt"] = "2020-01-01T00:00:00Z"
    gateway.run("reconcile", "shopify")
    assert len(store.sent("orders")) == 2
    until(lambda: gateway.call(call)["settlement"] == "confirmed")

    store.refunds[0]["parts"][0]["status"] = "FAILURE"
    bypass = store.refund(gid("Order", 24), ["75.00"])
    report = gateway.run("reconcile", "shopify", status=1)
    assert re.search(f"bypass +{bypass['id']}", report) and "reversed" in report
    until(lambda: gateway.call(call)["settlement"] == "reversed")


def test_past_refunds_are_backtested_by_reads_alone(gateway, store):
    store.refund(gid("Order", 2), ["9.00", "1.00"])
    store.refund(gid("Order", 24), ["150.00"])
    found = json.loads(gateway.run("policy", "backtest", "--provider", "shopify", "--json"))
    assert (found["calls"], found["unchanged"], found["cannot_tell"]) == (2, 1, {})
    assert found["newly_held"] == {"calls": 1, "amount": {"USD": 15000}}
    assert store.sent("refundCreate") == []


def test_reconcile_does_not_take_a_throttled_page_for_the_last(gateway, store):
    bypass = store.refund(gid("Order", 25), ["75.00"])
    store.faults["orders"] = [None, "throttle"]
    assert bypass["id"] in gateway.run("reconcile", "shopify", status=1)
    assert len(store.sent("orders")) == 3


def test_reconcile_knows_the_refund_of_a_cancellation_whose_reply_was_lost(gateway, store):
    store.faults["orderCancel"] = ["lose"]
    assert code(post(gateway, CANCEL, {"id": gid("Order")})) == "approval_required"
    call = gateway.held()
    gateway.api(f"/v1/approvals/{call}/approve", {"digest": gateway.call(call)["digest"]}, "finance-1")
    assert gateway.reaches(call, "outcome_unknown")["amount"]["text"] == "500.00 USD"
    assert "bypass" not in gateway.run("reconcile", "shopify")
    gateway.reaches(call, "succeeded")
    assert (store.mutations(), store.paid) == (["orderCancel"], [500])


def refund_a_return(gateway):
    back = {"orderTransactions": [{"parentId": gid("OrderTransaction"), "transactionAmount": usd("20")}]}
    given = {"returnId": gid("Return"), "financialTransfer": {"issueRefund": back}}
    assert by_name(gateway, "process_and_refund_return", input=given)[1]["settlement"] == "submitted"


def test_reconcile_settles_the_refund_of_a_return(gateway, store):
    refund_a_return(gateway)
    gateway.run("reconcile", "shopify")
    until(lambda: last_call(gateway)["settlement"] == "confirmed")


def test_an_event_reaches_a_refund_that_its_reply_did_not_name(gateway, store):
    refund_a_return(gateway)
    store.refund(gid("Order"), ["7.00"])
    store.refunds[0]["parts"][0]["status"] = "FAILURE"
    # While the order cannot be read, Shopify is asked to post the event again.
    store.faults["order"] = ["lose"] * 3
    assert post_event(gateway, SECRETS["hook"], kind="refund", status="failure") == 503
    store.faults["order"] = []
    assert post_event(gateway, SECRETS["hook"], kind="refund", status="failure") == 200
    until(lambda: last_call(gateway)["settlement"] == "reversed")


def test_doctor_names_a_missing_scope(gateway, store):
    gateway.run("doctor")
    store.scopes = [scope.replace("write_orders", "read_orders") for scope in store.scopes]
    assert "write_orders" in gateway.run("doctor", status=1)
    assert store.mutations() == []


def test_one_rule_and_one_customer_limit_span_shopify_and_stripe(gateway):
    page = (ROOT / "docs/providers/shopify.md").read_text()
    [policy] = re.findall(r"```yaml\n(# In a policy file\n.*?)```", page, re.DOTALL)
    with closing(sqlite3.connect(gateway.folder / "crm.db")) as crm, crm:
        crm.execute("CREATE TABLE customers (stripe_id, shopify_id)")
        crm.execute("INSERT INTO customers VALUES ('c-1', ?)", [gid("Customer")])
    with open_shop() as shop, StandIn() as other:
        upstreams = {"shopify": upstream(shop)}
        upstreams["stripe"] = {"url": other.url, "pack": "stripe", "auth": {"bearer": "stripe-key"}}
        secrets = SECRETS | {"stripe-key": "real-key", "crm-url": f"sqlite://{gateway.folder}/crm.db"}
        gateway.start(upstreams, "version: 1\n" + policy, secrets, databases={"crm": {"url": "crm-url"}})
        client = stripe.StripeClient(token("bot"), base_addresses={"api": gateway.agents + "/stripe"})

        # The same amount at the other provider is no repeat.
        client.v1.refunds.create({"charge": "ch_1", "amount": 10000})
        refund_id(refund(gateway, "1", "100.00"))
        assert code(refund(gateway, "2", "100.01")) == "denied"
        refund_id(refund(gateway, "3", "90.00", order=2))
        assert code(refund(gateway, "4", "10.01", order=3)) == "limit_exceeded"
        with pytest.raises(stripe.StripeError) as refused:
            client.v1.refunds.create({"charge": "ch_1", "amount": 1001})
        assert refused.value.error.code == "limit_exceeded"
        assert (shop.paid, len(other.paid)) == ([100, 90], 1)
        other.shutdown()


def test_init_writes_a_set_up_that_passes_its_tests_and_refunds(gateway):
    tokens = json.loads(gateway.run("init", "--pack", "shopify", "--json"))["tokens"]
    config = gateway.folder / "config/tillkeeper.yaml"
    with open_shop() as shop:
        text = config.read_text().replace("https://SHOP.myshopify.com", shop.url)
        assert "myshopify" not in text
        config.write_text(re.sub(":808[01]", ":0", text))
        gateway.run("policy", "test", "--strict")
        gateway.run("secret", "set", "shopify-key", given=SECRETS["shopify-key"])
        gateway.restart()

        def send(query, **variables):
            request = {"query": query, "variables": variables, "version": "2026-10"}
            return node("shopify.mjs", url=gateway.agents, token=tokens["support-bot"], **request)

        assert send(REFUND, input=refund_of("19.99"), key="small")["status"] == 200
        assert (
            send(REFUND, input=refund_of("240"), key="large")["body"]["error"]["code"] == "approval_required"
        )
        read = send("query($id: ID!) { order(id: $id) { name email } }", id=gid("Order"))
        assert read["body"]["data"]["order"] == {"name": "#1001", "email": "[REDACTED]"}
        assert send("{ customers(first: 250) { nodes { id } } }")["status"] in (403, 404)
        assert send(CANCEL, id=gid("Order", 2))["status"] in (403, 404)
        # The same mutation with no money in it is another tool, which this agent does not have.
        assert send(REFUND, input=refund_of(shipping={"fullRefund": True}), key="none")["status"] in (
            403,
            404,
        )
        assert (shop.sent("customers"), shop.mutations()) == ([], ["refundCreate"])
        assert shop.paid == [Decimal("19.99")]
