# yaml-language-server: $schema=../../../config/schemas/pack.json
# How Shopify's GraphQL Admin API behaves. The files beside this one have its tools.

# Of the pack's mutations only `refundCreate` honours the directive. The others say `keyed: false`.
idempotency: { directive: idempotent, kept: 24h }

token_header: X-Shopify-Access-Token
pass_headers: [Accept, User-Agent]

# GraphQL clients look for a list of errors.
errors:
  beside: { errors: [{ message: "{message}", extensions: { code: "{code}" } }] }
  message: errors.message

# With `data`, something ran.
throttled: >-
  reply.body.data == null && type(reply.body.errors) == list && size(reply.body.errors) > 0
  && reply.body.errors.all(one, has(one.extensions) && has(one.extensions.code) && one.extensions.code == 'THROTTLED')

hosts: [myshopify.com]
key_pattern: '\bshp(at|ca|pa|ss)_[0-9a-fA-F]{32}'

setup: |
  # In config/tillkeeper.yaml, replace SHOP with your shop's name.
  tillkeeper secret set shopify-key    # paste your app's CLIENT_ID:CLIENT_SECRET

# The topic is in a header that is not signed, so an event is known by its shape. The signature has no time,
# so an old event can be posted again: none is believed about a refund, which is read afresh.
webhooks:
  signature:
    hmac: { over: "{body}", header: X-Shopify-Hmac-Sha256, encoding: base64 }
  events:
    name: object.admin_graphql_api_id
    # Only a dispute's is given. A transaction does not name its refund, so all of the order's are read.
    id: "object.type in ['chargeback', 'inquiry'] ? object.id : null"
    subject: "object.order_id != null ? 'gid://shopify/Order/' + string(object.order_id) : null"
    says:
      - { when: "object.order_id != null && object.type in ['chargeback', 'inquiry'] && object.status != 'won'", then: disputed }
      - { when: "object.order_id != null && object.kind == 'refund'", then: look_up }
      - when: object.order_id != null && object.admin_graphql_api_id != null && object.admin_graphql_api_id.startsWith('gid://shopify/Refund/')
        then: look_up
      - { when: "object.kind != 'refund' && (object.admin_graphql_api_id != null || object.status == 'won')", then: ignore }

# Shopify has no list of refunds, so this reads the orders that have changed. One that changes meanwhile moves to a later page.
# Shopify refuses a query that could cost over 1,000 points. The two page sizes multiply, to about 850.
refunds: &refunds
  path: &path /admin/api/2026-10/graphql.json
  graphql: >-
    query($changed: String!, $after: String) {
    orders(first: 20, after: $after, query: $changed, sortKey: UPDATED_AT) {
    pageInfo { hasNextPage endCursor }
    nodes { refunds { id createdAt order { id }
    transactions(first: 12) { pageInfo { hasNextPage } nodes { kind status amountSet { presentmentMoney { amount currencyCode } } } } } } } }
  variables: { changed: "updated_at:>='{time}'" }
  items: data.orders.nodes.refunds
  paging: { cursor: { field: data.orders.pageInfo.endCursor, more: data.orders.pageInfo.hasNextPage, parameter: after } }
  # A refund has no status of its own, and its total leaves out what is pending. Both come from its transactions.
  each: &refund
    id: object.id
    subject: object.order.id
    created: object.createdAt
    amount: &amount
      value: object.transactions.nodes.filter(one, one.kind == 'REFUND').map(one, one.amountSet.presentmentMoney.amount)
      currency: object.transactions.nodes.map(one, one.amountSet.presentmentMoney.currencyCode)
      unit: major
    failed:
      <<: *amount
      value: >-
        object.transactions.nodes.filter(one, one.kind == 'REFUND' && one.status in ['FAILURE', 'ERROR'])
        .map(one, one.amountSet.presentmentMoney.amount)
    says:
      - when: "!object.transactions.nodes.exists(one, one.kind == 'REFUND' && double(one.amountSet.presentmentMoney.amount) != 0.0)"
        then: ignore
      - when: object.transactions.nodes.exists(one, one.kind == 'REFUND' && one.status in ['FAILURE', 'ERROR'])
        then: reversed
      - when: object.transactions.pageInfo.hasNextPage != true && object.transactions.nodes.all(one, one.kind != 'REFUND' || one.status == 'SUCCESS')
        then: confirmed
      - { then: submitted }

past_refunds:
  tool: UPSTREAM_create_refund
  refundable: refundable_minor
  list:
    <<: *refunds
    graphql: >-
      query($changed: String!, $after: String) {
      orders(first: 15, after: $after, query: $changed, sortKey: UPDATED_AT) {
      pageInfo { hasNextPage endCursor }
      nodes { refunds { id createdAt order { id }
      transactions(first: 12) { pageInfo { hasNextPage } nodes { kind status gateway parentTransaction { id }
      amountSet { presentmentMoney { amount currencyCode } } } } } } } }
    each:
      <<: *refund
      args: >-
        {'input': {'orderId': object.order.id, 'currency': object.transactions.nodes[0].amountSet.presentmentMoney.currencyCode,
        'transactions': object.transactions.nodes.filter(one, one.kind == 'REFUND').map(one, {'orderId': object.order.id, 'kind': 'REFUND',
        'parentId': one.parentTransaction.id, 'gateway': one.gateway, 'amount': one.amountSet.presentmentMoney.amount})}}

# The reply to a cancellation or to `returnProcess` does not name its refund.
subject_refunds:
  path: *path
  graphql: >-
    query($id: ID!) { order(id: $id) { refunds { id createdAt order { id }
    transactions(first: 12) { pageInfo { hasNextPage } nodes { kind status amountSet { presentmentMoney { amount currencyCode } } } } } } }
  variables: { id: "{subject}" }
  items: data.order.refunds
  each: *refund

refund:
  path: *path
  graphql: >-
    query($id: ID!) { refund(id: $id) { id createdAt order { id }
    transactions(first: 12) { pageInfo { hasNextPage } nodes { kind status amountSet { presentmentMoney { amount currencyCode } } } } } }
  variables: { id: "{id}" }
  at: data.refund
  each: *refund

# Shopify answers 200 whatever the scopes, so the app's own list is read. A scope to write includes the one to read.
rights:
  - &scope
    name: read_orders
    for: [reconcile, return, UPSTREAM_get_order, UPSTREAM_get_refund, UPSTREAM_get_customer, UPSTREAM_list_customer_orders, UPSTREAM_search_orders, UPSTREAM_find_order]
    path: *path
    graphql: "query { currentAppInstallation { accessScopes { handle } } }"
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle in ['read_orders', 'write_orders'])
  - <<: *scope
    name: write_orders
    for: [UPSTREAM_create_refund, UPSTREAM_record_refund, UPSTREAM_cancel_order, UPSTREAM_cancel_and_refund_order]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_orders')
  # Every write reads whose order or card it is.
  - <<: *scope
    name: read_customers
    for: [refund, adjust, cancel, return, credit, search, UPSTREAM_get_order, UPSTREAM_get_customer]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle in ['read_customers', 'write_customers'])
  - <<: *scope
    name: write_customers
    for: UPSTREAM_create_gift_card
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_customers')
  - <<: *scope
    name: read_returns
    for: [UPSTREAM_get_order, UPSTREAM_get_return, UPSTREAM_list_returnable_fulfillments, UPSTREAM_calculate_return]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle in ['read_returns', 'write_returns'])
  - <<: *scope
    name: write_returns
    for: [return, UPSTREAM_process_and_refund_return, UPSTREAM_refund_return]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_returns')
  - <<: *scope
    name: read_gift_cards
    for: [UPSTREAM_get_gift_card, UPSTREAM_credit_gift_card]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle in ['read_gift_cards', 'write_gift_cards'])
  - <<: *scope
    name: write_gift_cards
    for: UPSTREAM_create_gift_card
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_gift_cards')
  - <<: *scope
    name: write_gift_card_transactions
    for: UPSTREAM_credit_gift_card
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_gift_card_transactions')
  - <<: *scope
    name: read_store_credit_accounts
    for: [UPSTREAM_get_store_credit, UPSTREAM_get_customer, UPSTREAM_add_store_credit]
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'read_store_credit_accounts')
  - <<: *scope
    name: write_store_credit_account_transactions
    for: UPSTREAM_add_store_credit
    granted: object.data.currentAppInstallation.accessScopes.exists(one, one.handle == 'write_store_credit_account_transactions')
