# yaml-language-server: $schema=../../config/schemas/policy.json
# What the shop's API can do. Agents can reach only the routes that are named here.
version: 1

tools:
  refund_order:
    description: Refund some or all of an order.
    upstream: shop
    route: POST /refunds
    action: refund
    args:
      required: [order_id, amount]
      properties:
        order_id: { type: string }
        amount: { type: number, description: "In the order's currency, such as 19.99." }
        reason: { type: string, maxLength: 200 }
    subject: facts.order.id
    customer: facts.order.customer_id
    # The currency is the order's own, whatever the agent believes.
    amount: { value: args.amount, unit: major, currency: facts.order.currency }
    values:
      refundable_minor: facts.order.total_cents - facts.order.refunded_cents
      disputed: facts.order.disputed
    labels:
      category: args.reason

  get_customer:
    description: Look up a customer.
    upstream: shop
    route: GET /customers/{id}

  delete_customer:
    description: Delete a customer.
    upstream: shop
    route: DELETE /customers/{id}

facts:
  order:
    for: refund_order
    http: { upstream: shop, path: "/orders/{args.order_id}" }
    keep: [id, customer_id, currency, total_cents, refunded_cents, disputed]

rules:
  - { name: read-customers, for: get_customer, effect: allow }
  - { name: keep-customers, for: delete_customer, effect: deny, reason: Only people may delete a customer. }

redact:
  - for: get_customer
    fields: [email, phone]

tests:
  - name: a customer can be read
    call: { agent: support-bot, tool: get_customer, args: { id: c-1 } }
    expect: { effect: allow }

  - name: a customer cannot be deleted
    call: { agent: support-bot, tool: delete_customer, args: { id: c-1 } }
    expect: { effect: deny, rules: [keep-customers] }
