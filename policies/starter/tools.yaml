# yaml-language-server: $schema=../../config/schemas/policy.json
# Your API, as policy sees it. Change this file to fit; refunds.yaml reads only `values`, `amount` and `call`.
version: 1

tools:
  refund_order:
    description: Refund some or all of an order, to the way it was paid.
    upstream: shop
    route: POST /refunds
    action: refund
    # Any other argument is refused, so no refund can name another destination.
    args:
      required: [order_id, amount, reason]
      properties:
        order_id: { type: string }
        amount: { type: number, description: "In the order's currency, such as 19.99." }
        reason: { type: string, enum: [damaged, not_received, wrong_item, changed_mind, other] }
    subject: facts.order.id
    customer: facts.order.customer_id
    amount: { value: args.amount, unit: major, currency: facts.order.currency }
    values:
      refundable_minor: facts.order.total_cents - facts.order.refunded_cents
      paid_at: timestamp(facts.order.paid_at)
      disputed: facts.order.disputed
      reason: args.reason
      risk_score: "facts.risk == null ? null : facts.risk.score"
    labels:
      category: args.reason

  get_order:
    description: Look up an order.
    upstream: shop
    route: GET /orders/{order_id}
    action: read
    customer: facts.order.customer_id

facts:
  # Gate 2, order: it is read from your system, never taken from the agent. One that does not exist is denied.
  order:
    for: [refund_order, get_order]
    http: { upstream: shop, path: "/orders/{args.order_id}" }
    keep: [id, customer_id, currency, total_cents, refunded_cents, paid_at, disputed]
    reason: There is no such order.

  risk:
    for: refund_order
    http: { upstream: risk, path: "/scores/{facts.order.customer_id}" }
    keep: [score]
    volatile: [score] # it drifts, and that alone should not void an approval
    optional: true
    on_error: continue # an outage makes it null, and `risk-unknown` then holds the call

redact:
  - for: read
    fields: [email, phone, address]
    detect: [email, iban]
