"""The Shopify pack beside Shopify's own schema, and documents that try to say one thing and do another."""

import json

import graphql
import pytest
import yaml
from harness import Gateway
from shopify_setup import FOLDER, POLICY, REFUND, SECRETS, code, open_shop, post, refund_of, upstream
from shopify_stand_in import EMAIL, GIFT_CARD_CODE, VERSIONS, gid, schema

FILES = {path.stem: yaml.safe_load(path.read_text()) for path in FOLDER.glob("*.yaml")}
PACK = FILES.pop("pack")
TOOLS = {name: tool for file in FILES.values() for name, tool in file.get("tools", {}).items()}
FACTS = [fact["http"] for file in FILES.values() for fact in file.get("facts", {}).values()]
LISTS = [PACK["refunds"], PACK["subject_refunds"], PACK["past_refunds"]["list"]]
OWN_READS = [*FACTS, *LISTS, PACK["refund"], *PACK["rights"]]
NEWEST = VERSIONS[-1]


def root_field(tool, version=NEWEST):
    if "mutation" in tool["graphql"]:
        return schema(version).mutation_type.fields[tool["graphql"]["mutation"]]
    return schema(version).query_type.fields[tool["graphql"]["query"]]


def paths(entry, prefix=""):
    if isinstance(entry, str):
        return [prefix + entry]
    if isinstance(entry, list):
        return [path for item in entry for path in paths(item, prefix)]
    return [path for key, inner in entry.items() for path in paths(inner, f"{prefix}{key}.")]


def fields_of(kinds):
    """The name and definition of each field that can be selected on these types, through fragments too."""
    found = []
    for kind in kinds:
        possible = schema(NEWEST).get_possible_types(kind) if graphql.is_abstract_type(kind) else [kind]
        found += [item for one in possible for item in getattr(one, "fields", {}).items()]
    return found


def types_at(field, path):
    kinds = {graphql.get_named_type(field.type)}
    for step in path:
        kinds = {graphql.get_named_type(inner.type) for name, inner in fields_of(kinds) if name == step}
    return kinds


@pytest.mark.parametrize("version", VERSIONS)
def test_every_document_is_valid(version):
    for tool in TOOLS.values():
        assert tool["args"]["properties"]["version"]["enum"] == VERSIONS
    for document in [tool["document"] for tool in TOOLS.values()] + [read["graphql"] for read in OWN_READS]:
        assert graphql.validate(schema(version), graphql.parse(document)) == [], document


@pytest.mark.parametrize("version", VERSIONS)
def test_only_what_shopify_de_duplicates_is_keyed(version):
    for name, tool in TOOLS.items():
        if "mutation" in tool["graphql"]:
            is_keyed = tool["graphql"].get("keyed", True)
            assert is_keyed == ("@idempotent" in root_field(tool, version).description), name
            assert is_keyed == ("@idempotent" in tool["document"]), name


def test_every_argument_is_shopifys_and_each_one_left_out_is_known():
    left_out = set()

    def compare(declared, fields, path):
        assert set(declared) <= set(fields), path
        left_out.update(f"{path}.{name}" for name in set(fields) - set(declared))
        for name, inner in declared.items():
            if inner["type"] == "null" or inner.get("maxItems") == 0:
                continue
            kind = graphql.get_nullable_type(fields[name].type)
            assert graphql.is_list_type(kind) == ("items" in inner), (path, name)
            inner, kind = inner.get("items", inner), graphql.get_named_type(kind)
            if graphql.is_input_object_type(kind):
                compare(inner["properties"], kind.fields, f"{path}.{name}")
            elif graphql.is_enum_type(kind):
                assert set(inner.get("enum", [])) - {None} <= set(kind.values), (path, name)

    for name, tool in TOOLS.items():
        declared = {key: value for key, value in tool["args"]["properties"].items() if key != "version"}
        compare(declared, root_field(tool).args, name.removeprefix("UPSTREAM_"))
        variables = graphql.parse(tool["document"]).definitions[0].variable_definitions or ()
        assert {one.variable.name.value for one in variables} - {"key"} == set(declared), name
    assert left_out == {
        "calculate_return.input.exchangeLineItems",
        "list_customer_orders.savedSearchId",
        "search_orders.savedSearchId",
    }


def test_every_path_exists_and_no_wildcard_leads_on_to_other_objects():
    reached = set()
    for name, tool in TOOLS.items():
        for path in paths(tool["may_select"]) + paths(tool.get("must_select", [])):
            kinds = types_at(root_field(tool), path.removesuffix(".*").split("."))
            assert kinds, (name, path)
            while path.endswith(".*") and (kinds := kinds - reached):
                reached |= kinds
                kinds = {graphql.get_named_type(field.type) for _, field in fields_of(kinds)}
    with_ids = {kind.name for kind in reached if "id" in getattr(kind, "fields", {})}
    assert with_ids <= {
        "CalculatedRestockingFee",
        "CalculatedReturnShippingFee",
        "Duty",
        "MailingAddress",
        "OrderDisputeSummary",
        "RestockingFee",
        "ReturnReasonDefinition",
    }


def test_no_document_could_cost_more_than_shopify_allows():
    """An object costs 1 and a connection 2, and a connection's items cost as often as it may have them."""

    def cost(node, fragments):
        if isinstance(node, graphql.FragmentSpreadNode):
            node = fragments[node.name.value]
        if not node.selection_set:
            return 0
        below = {inner: cost(inner, fragments) for inner in node.selection_set.selections}
        if not isinstance(node, graphql.FieldNode):
            return sum(below.values())
        for argument in node.arguments or ():
            if argument.name.value == "first":
                size = graphql.value_from_ast_untyped(argument.value, fragments["defaults"])
                return 2 + size * sum(below.values())
        return (node.name.value != "pageInfo") + sum(below.values())

    for text in [tool["document"] for tool in TOOLS.values()] + [read["graphql"] for read in OWN_READS]:
        operation, *fragments = graphql.parse(text).definitions
        defaults = {
            one.variable.name.value: graphql.value_from_ast_untyped(one.default_value)
            for one in operation.variable_definitions or ()
            if one.default_value
        }
        assert cost(operation, {one.name.value: one for one in fragments} | {"defaults": defaults}) < 1000, (
            text
        )


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("shopify"))
    with open_shop() as shop:
        gateway.start({"shopify": upstream(shop)}, POLICY, SECRETS)
        yield gateway, shop
        gateway.stop()


@pytest.fixture
def gateway(running):
    return running[0]


@pytest.fixture
def store(running):
    running[1].received.clear()
    return running[1]


def test_every_mutation_is_governed_or_refused(gateway, store):
    governed = {tool["graphql"].get("mutation") for tool in TOOLS.values()} - {None}
    names = {name for version in VERSIONS for name in schema(version).mutation_type.fields}
    assert len(names) >= 524 and governed < names
    for name in sorted(names):
        # A governed one is refused here for want of its arguments.
        expected = "invalid_request" if name in governed else "unknown_tool"
        assert code(post(gateway, f"mutation {{ {name} {{ __typename }} }}")) == expected, name
    assert store.received == []


def test_so_is_every_query_every_other_version_and_the_rest_api(gateway, store):
    governed = {tool["graphql"].get("query") for tool in TOOLS.values()}
    for name in sorted(set(schema(NEWEST).query_type.fields) - governed):
        assert code(post(gateway, f"{{ {name} {{ __typename }} }}")) == "unknown_tool", name
    for version in "2025-10", "2027-01", "unstable":
        assert (
            code(post(gateway, REFUND, {"input": refund_of("1"), "key": "k"}, version)) == "invalid_request"
        )
    assert gateway.agent("/admin/api/2026-10/orders/1/refunds.json", {"refund": {}})[0] == 404
    assert store.received == []


def literal(amount, order):
    text = json.dumps(refund_of(amount, order=order)).replace('"REFUND"', "REFUND")
    for key in "orderId", "transactions", "parentId", "kind", "gateway", "amount":
        text = text.replace(f'"{key}"', key)
    return text


RESULT = "{ refund { id } userErrors { message } }"
DISGUISES = {
    "an alias": "mutation { order: refundCreate(input: LARGE) RESULT }",
    "a fragment": "mutation { ...all } fragment all on Mutation { refundCreate(input: LARGE) RESULT }",
    "an inline fragment": "mutation { ... on Mutation { refundCreate(input: LARGE) RESULT } }",
    "a default": "mutation($input: RefundInput = LARGE) { refundCreate(input: $input) RESULT }",
    "a default deep inside": 'mutation($amount: Money = "240") { refundCreate(input: OPEN) RESULT }',
    "a variable over its default": 'mutation($given: Money = "1") { refundCreate(input: GIVEN) RESULT }',
    "a comment": "mutation { # refundCreate(input: SMALL)\n refundCreate(input: LARGE) RESULT }",
}


def written(document, order=1):
    for word, text in {
        "RESULT": RESULT,
        "LARGE": literal("240", order),
        "SMALL": literal("1", order),
        "OPEN": literal("X", order).replace('"X"', "$amount"),
        "GIVEN": literal("X", order).replace('"X"', "$given"),
    }.items():
        document = document.replace(word, text)
    return document


@pytest.mark.parametrize("disguise", DISGUISES)
def test_an_amount_is_judged_however_it_is_written(gateway, store, disguise):
    document = written(DISGUISES[disguise], order=list(DISGUISES).index(disguise) + 1)
    assert graphql.validate(schema("2026-01"), graphql.parse(document)) == []
    reply = post(gateway, document, {"given": 240} if "$given" in document else None, "2026-01")
    assert code(reply) == "approval_required"
    assert gateway.call(reply[1]["error"]["call"])["amount"]["text"] == "240.00 USD"
    assert store.mutations() == []


@pytest.mark.parametrize(
    "document",
    [
        "mutation A { refundCreate(input: SMALL) RESULT } mutation B { refundCreate(input: LARGE) RESULT }",
        "query A { job(id: 1) { id } } mutation B { refundCreate(input: LARGE) RESULT }",
        "mutation B { a: refundCreate(input: SMALL) RESULT b: refundCreate(input: LARGE) RESULT }",
        "mutation B { refundCreate(input: SMALL) RESULT ... { b: refundCreate(input: LARGE) RESULT } }",
        "mutation B { refundCreate(input: SMALL, input: LARGE) RESULT }",
        "mutation B { refundCreate(input: SMALL) { refund { id } userErrors @skip(if: true) { message } } }",
        "mutation B { refundCreate(input: SMALL) { refund { id } userErrors: order { message: id } } }",
        "mutation B { refundCreate(input: SMALL) { refund { id: note } userErrors { message } } }",
    ],
)
def test_a_second_refund_or_a_hidden_result_is_refused(gateway, store, document):
    assert code(post(gateway, written(document), operationName="B")) == "invalid_request"
    assert store.received == []


def test_a_failure_is_seen_under_any_alias(gateway, store):
    store.faults["refundCreate"] = ["refuse"]
    document = """mutation { a: refundCreate(input: SMALL) {
    b: refund { c: id } refund: userErrors { id: message } } }"""
    assert post(gateway, written(document, order=20), version="2026-01")[1]["data"]["a"]["refund"]
    assert len(gateway.api("/v1/calls?state=failed")["data"]) == 1


@pytest.mark.parametrize(
    ("amount", "selection"),
    [
        (1, "giftCardCode"),
        (2, "id: giftCardCode"),
        (3, "... on GiftCardCreatePayload { note: giftCardCode }"),
    ],
)
def test_a_gift_cards_code_is_redacted_under_any_name(gateway, store, amount, selection):
    given = f'{{ customerId: "{gid("Customer")}", initialValue: "{amount}" }}'
    document = (
        f"mutation {{ made: giftCardCreate(input: {given}) {{ {selection} userErrors {{ message }} }} }}"
    )
    made = post(gateway, document)[1]["data"]["made"]
    assert list(made.values()) == ["[REDACTED]", []]
    call = gateway.api("/v1/calls")["data"][0]["id"]
    for kept in (
        gateway.call(call),
        gateway.agent(f"/_tillkeeper/calls/{call}"),
        gateway.api(f"/v1/audit?call={call}"),
    ):
        assert GIFT_CARD_CODE not in json.dumps(kept)


def test_so_is_what_the_policy_redacts(gateway, store):
    document = """query($id: ID!) { a: order(id: $id) { name: email again: email ...buyer } }
    fragment buyer on Order { b: customer { c: defaultEmailAddress { id: emailAddress } } }"""
    status, body = post(gateway, document, {"id": gid("Order")})
    assert (status, json.dumps(body).count("[REDACTED]")) == (200, 3)
    assert EMAIL not in json.dumps(body)


@pytest.mark.parametrize(
    "document",
    [
        '{ order(id: "1") { statusPageUrl } }',
        '{ order(id: "1") { name: checkoutToken } }',
        '{ order(id: "1") { transactions { receiptJson } } }',
        '{ order(id: "1") { customer { multipassIdentifier } } }',
        '{ order(id: "1") { metafields(first: 9) { nodes { value } } } }',
        '{ order(id: "1") { purchasingEntity { ... on PurchasingCompany { company { name } } } } }',
        '{ customer(id: "1") { defaultEmailAddress { marketingUnsubscribeUrl } } }',
        '{ customer(id: "1") { orders(first: 1) { edges { node { statusPageUrl } } } } }',
        '{ giftCard(id: "1") { recipientAttributes { recipient { displayName } } } }',
        '{ job(id: "1") { query { customers(first: 250) { nodes { displayName } } } } }',
        '{ order(id: "1") { id } customers(first: 250) { nodes { displayName } } }',
        "mutation { refundCreate(input: SMALL) { order { statusPageUrl } ... RESULT } }",
    ],
)
def test_a_reply_cannot_be_led_to_secrets_or_to_other_customers(gateway, store, document):
    assert graphql.validate(schema(NEWEST), graphql.parse(written(document))) == []
    assert code(post(gateway, written(document))) == "invalid_request"
    assert store.received == []


@pytest.mark.parametrize(
    "selection",
    [
        "lineItems(first: 10) { edges { cursor node { id variant { id sku } } } pageInfo { hasNextPage } }",
        "lineItems(first: 10) { nodes { __typename name originalUnitPriceSet { shopMoney { amount } } } }",
        "refunds { transactions(first: 5) { edges { node { amountSet { shopMoney { amount } } } } } }",
        "fulfillments { status trackingInfo { company number url } } shippingAddress { city zip }",
        "customer { orders: numberOfOrders } returns(first: 5) { edges { node { id status } } }",
        'suggestedRefund(shippingAmount: "5", refundLineItems: [{ lineItemId: "1", quantity: 1 }])'
        " { amountSet { shopMoney { amount } } suggestedTransactions { gateway parentTransaction { id } } }",
    ],
)
def test_an_ordinary_read_of_an_order_passes(gateway, store, selection):
    status, body = post(gateway, f'{{ order(id: "{gid("Order", 25)}") {{ id {selection} }} }}')
    assert (status, body["data"]["order"]["id"]) == (200, gid("Order", 25))
