"""A shop that validates and executes each request by Shopify's own schema.

The schema is Shopify's. What the fields do is this project's reading of Shopify's documentation.
"""

import functools
import gzip
import json
import re
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl

import graphql
from harness import ROOT
from stand_in import JsonHandler

VERSIONS = ["2026-01", "2026-04", "2026-07", "2026-10"]
CLIENT = {"grant_type": "client_credentials", "client_id": "app", "client_secret": "real-client-secret"}
GIFT_CARD_CODE = "k7f3h9d2b8c4e6g5"
EMAIL = "ann@example.com"
SCOPES = """write_orders write_customers write_returns write_gift_cards write_gift_card_transactions
read_store_credit_accounts write_store_credit_account_transactions""".split()
THROTTLED = {"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]}


@functools.cache
def schema(version):
    path = ROOT / f"target/shopify/admin_{version}.json.gz"
    assert path.exists(), f"there is no {path}: .ci/run has the three lines that fetch it"
    document = json.loads(gzip.decompress(path.read_bytes()))
    return graphql.build_client_schema(document.get("data", document), assume_valid=True)


def gid(kind, number=1):
    """Every id here passes the Luhn check, as one in ten of Shopify's does."""
    digits = f"46{number:010}"
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return f"gid://shopify/{kind}/{digits}{-total % 10}"


def money(amount):
    return {"amount": str(Decimal(str(amount))), "currencyCode": "USD"}


def bag(amount):
    return {"presentmentMoney": money(amount), "shopMoney": money(amount)}


def total(transactions):
    moved = [one for one in transactions if one["status"] == "SUCCESS"]
    return sum(Decimal(one["amountSet"]["presentmentMoney"]["amount"]) for one in moved)


def connection(items):
    def resolve(_, first=None, after=None, **__):
        start = int(after or 0)
        page = items[start : start + (first or 250)]
        end = start + len(page)
        return {
            "nodes": page,
            "edges": [{"node": item} for item in page],
            "pageInfo": {"hasNextPage": end < len(items), "endCursor": str(end) if page else None},
        }

    return resolve


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Shop(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        # The root field and the key of each request that had a good token, and what the schema refused.
        self.received, self.invalid = [], []
        # Each amount that left the shop.
        self.paid = []
        self.refunds, self.by_key, self.tokens = [], {}, []
        self.scopes, self.token_seconds, self.revoked = list(SCOPES), 86399, set()
        # What happens to the next requests for each root field: "lose", "throttle", "refuse" or None.
        self.faults = {}
        self.refund_status = "SUCCESS"
        self.customer = {
            "__typename": "Customer",
            "id": gid("Customer"),
            "displayName": "Ann",
            "createdAt": now(),
            "numberOfOrders": "25",
            "amountSpent": money(12500),
            "defaultEmailAddress": {"emailAddress": EMAIL},
        }
        self.account = {"id": gid("StoreCreditAccount"), "balance": money(0), "owner": self.customer}
        self.card = {"id": gid("GiftCard"), "enabled": True, "lastCharacters": GIFT_CARD_CODE[-4:]}
        self.card |= {"balance": money(5), "initialValue": money(5), "customer": self.customer}
        # More than one page of the pack's list.
        self.orders = {gid("Order", number): self.new_order(number) for number in range(1, 26)}
        self.customer["orders"] = connection(list(self.orders.values()))
        self.customer["storeCreditAccounts"] = connection([self.account])
        self.goods = {"id": gid("Return"), "name": "#1001-R1", "status": "OPEN", "totalQuantity": 1}
        self.goods["order"] = self.orders[gid("Order")]
        self.goods |= dict.fromkeys(
            ["returnLineItems", "reverseFulfillmentOrders", "refunds"], connection([])
        )
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def new_order(self, number):
        sale = {"id": gid("OrderTransaction", number), "kind": "SALE", "status": "SUCCESS"}
        transactions = [sale | {"gateway": "bogus", "amountSet": bag(500)}]
        return {
            "id": gid("Order", number),
            "name": f"#{1000 + number}",
            "email": EMAIL,
            "processedAt": "2026-01-01T00:00:00Z",
            "currencyCode": "USD",
            "presentmentCurrencyCode": "USD",
            "displayFulfillmentStatus": "FULFILLED",
            "customer": self.customer,
            "disputes": [],
            "fulfillments": [],
            "refunds": [],
            "lineItems": connection([]),
            "returns": connection([]),
            "transactions": transactions,
            "totalPriceSet": bag(500),
            "totalShippingPriceSet": bag(0),
            "totalReceivedSet": bag(500),
            "totalRefundedSet": lambda _: bag(total(transactions[1:])),
            "netPaymentSet": lambda _: bag(500 - total(transactions[1:])),
        }

    def refund(self, order_id, amounts):
        """Also for a test that refunds behind the gateway's back."""
        order, transactions = self.orders[order_id], []
        for amount in amounts:
            self.paid.append(Decimal(str(amount)))
            transaction = {"id": gid("OrderTransaction", 100 + len(self.paid)), "kind": "REFUND"}
            transaction |= {"status": self.refund_status, "gateway": "bogus", "amountSet": bag(amount)}
            transactions.append(transaction | {"parentTransaction": order["transactions"][0]})
        refund = {
            "id": gid("Refund", len(self.refunds) + 1),
            "createdAt": now(),
            "order": order,
            "parts": transactions,
            "transactions": connection(transactions),
            "refundLineItems": connection([]),
            "totalRefundedSet": lambda _: bag(total(transactions)),
        }
        order["transactions"] += transactions
        order["refunds"].append(refund)
        self.refunds.append(refund)
        return refund

    def sent(self, field):
        """The key of each request for this root field."""
        return [key for name, key in self.received if name == field]

    def mutations(self):
        return [name for name, _ in self.received if name in schema(VERSIONS[-1]).mutation_type.fields]

    def queries(self):
        def one_of(*items):
            return lambda _, id: next((item for item in items if item["id"] == id), None)

        def orders(info, query=None, **paging):
            # Shopify answers a filter that it cannot read with everything, which would hide a mistake.
            if query and query.startswith("updated_at"):
                assert re.fullmatch(r"updated_at:>='\d{4}-\d\d-\d\dT[\d:.]+Z'", query), query
            return connection(list(self.orders.values()))(info, **paging)

        return {
            "order": one_of(*self.orders.values()),
            "orders": orders,
            "orderByIdentifier": self.orders[gid("Order")],
            "customer": one_of(self.customer),
            "customers": connection([self.customer]),
            "customerByIdentifier": self.customer,
            "refund": one_of(*self.refunds),
            "return": one_of(self.goods),
            "returnCalculate": {"returnLineItems": []},
            "returnableFulfillments": connection([]),
            "giftCard": one_of(self.card),
            "storeCreditAccount": one_of(self.account),
            "job": lambda _, id: {"id": id, "done": True},
            "shop": {"name": "Shop", "currencyCode": "USD", "ianaTimezone": "UTC"},
            "currentAppInstallation": {"accessScopes": [{"handle": scope} for scope in self.scopes]},
        }

    def mutate(self, field, key, arguments):
        given = arguments.get("input") or arguments.get("returnRefundInput") or {}
        match field:
            case "refundCreate":
                if key is None or key not in self.by_key:
                    amounts = [one["amount"] for one in given.get("transactions") or []]
                    self.by_key[key] = self.refund(given["orderId"], amounts + store_credit(given))
                return {"refund": self.by_key[key], "order": self.by_key[key]["order"]}
            case "orderCancel":
                if arguments.get("refund") or any((arguments.get("refundMethod") or {}).values()):
                    left = self.orders[arguments["orderId"]]["netPaymentSet"](None)
                    self.refund(arguments["orderId"], [left["presentmentMoney"]["amount"]])
                return {"job": {"id": "gid://shopify/Job/0b0e", "done": False}}
            case "returnProcess" | "returnRefund":
                issued = given.get("financialTransfer", {}).get("issueRefund", given)
                amounts = [one["transactionAmount"]["amount"] for one in issued.get("orderTransactions", [])]
                amounts += store_credit(issued)
                return {"return": self.goods, "refund": amounts and self.refund(gid("Order"), amounts)}
            case "giftCardCreate":
                amount = given.get("initialValue") or given["initialAmount"]["amount"]
                self.paid.append(Decimal(str(amount)))
                return {
                    "giftCard": self.card | {"initialValue": money(amount)},
                    "giftCardCode": GIFT_CARD_CODE,
                }
            case "giftCardCredit" | "storeCreditAccountCredit":
                amount = arguments["creditInput"]["creditAmount"]
                self.paid.append(Decimal(str(amount["amount"])))
                made = {"id": gid("Credit"), "amount": amount, "giftCard": self.card, "account": self.account}
                return {"giftCardCreditTransaction": made, "storeCreditAccountTransaction": made}
        return {"return": self.goods}

    def execute(self, version, request):
        """The reply's body, or None if it is lost."""
        document, variables = graphql.parse(request["query"]), request.get("variables") or {}
        operation = graphql.get_operation_ast(document, request.get("operationName"))
        root = operation.selection_set.selections[0]
        while not isinstance(root, graphql.FieldNode):
            if isinstance(root, graphql.FragmentSpreadNode):
                root = next(
                    one
                    for one in document.definitions
                    if one is not operation and one.name.value == root.name.value
                )
            root = root.selection_set.selections[0]
        field, key = root.name.value, None
        for directive in root.directives or ():
            key = graphql.value_from_ast_untyped(directive.arguments[0].value, variables)
        self.received.append((field, key))

        if errors := graphql.validate(schema(version), document):
            self.invalid += errors
            return {"errors": [error.formatted for error in errors]}
        fault = self.faults[field].pop(0) if self.faults.get(field) else None
        if fault == "throttle":
            return THROTTLED
        if field == "refundCreate" and key is None and version >= "2026-04":
            message = "The @idempotent directive is required on this mutation."
            return {"data": {field: None}, "errors": [{"message": message, "path": [field]}]}

        def mutation(_, **arguments):
            errors = [{"message": "The shop will not do that."}] if fault == "refuse" else []
            payload = {} if errors else self.mutate(field, key, arguments)
            return payload | {"userErrors": errors, "orderCancelUserErrors": errors}

        is_query = operation.operation is graphql.OperationType.QUERY
        resolvers = self.queries() if is_query else {field: mutation}
        result = graphql.execute_sync(schema(version), document, resolvers, variable_values=variables)
        self.invalid += result.errors or []
        return None if fault == "lose" else result.formatted


def store_credit(given):
    return [one["storeCreditRefund"]["amount"]["amount"] for one in given.get("refundMethods") or []]


class Handler(JsonHandler):
    content_type = "application/json; charset=utf-8"

    def do_POST(self):
        shop, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        with shop.lock:
            if self.path == "/admin/oauth/access_token":
                if dict(parse_qsl(body)) != CLIENT:
                    return self.answer(400, {"error": "invalid_client"})
                shop.tokens.append(f"real-access-token-{len(shop.tokens)}")
                return self.answer(200, {"access_token": shop.tokens[-1], "expires_in": shop.token_seconds})
            if self.headers["X-Shopify-Access-Token"] not in set(shop.tokens) - shop.revoked:
                return self.answer(401, {"errors": "Invalid access token"})
            version = re.fullmatch(r"/admin/api/(.*)/graphql\.json", self.path)[1]
            if (reply := shop.execute(version, json.loads(body))) is not None:
                self.answer(200, reply)
