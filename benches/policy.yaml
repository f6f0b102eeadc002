version: 1

tools:
  get_customer: { upstream: shop, route: "GET /customers/{id}" }
  get_file: { upstream: shop, route: "GET /files/{id}" }
  refund: &refund
    upstream: shop
    route: POST /refunds
    action: refund
    args:
      required: [order, amount]
      properties: { order: { type: string }, amount: { type: integer } }
    subject: args.order
    amount: { value: args.amount, currency: USD, unit: minor }
  checked_refund:
    <<: *refund
    route: POST /checked
    amount: { value: args.amount, currency: facts.order.currency, unit: minor }
  timed_refund: { <<: *refund, upstream: stopwatch }

facts:
  order: { for: checked_refund, http: { upstream: shop, path: "/orders/{args.order}" }, keep: [currency, total] }

rules:
  - { name: reads, for: "get_*", when: agent.name != 'other', effect: allow }
  - { name: no-staff, for: "get_*", when: args.id.startsWith('staff-'), effect: deny }
  - { name: no-long-ids, for: "get_*", when: size(args.id) > 64, effect: deny }
  - { name: small, for: refund, up_to: 100 USD, effect: allow }
  - { name: large, for: refund, over: 100 USD, effect: hold, approvers: { roles: [lead] }, expires: 7d }
  - { name: no-tests, for: refund, when: args.order.startsWith('test-'), effect: deny }
  - { name: within-total, for: checked_refund, when: amount.minor > facts.order.total, effect: deny }

limits:
  - { name: day, for: refund, window: 24h, total: 1000000000 USD, effect: deny }

redact:
  - { for: "*", fields: [email, phone] }
