# What the bad neighbours call, beside policy.yaml.
version: 1

tools:
  pay_bank: &pay
    upstream: bank
    route: POST /payments
    action: pay
    args:
      required: [order, amount]
      properties: { order: { type: string }, amount: { type: integer }, extra: { type: object, additionalProperties: true } }
    subject: args.order
    amount: { value: args.amount, currency: USD, unit: minor }
  pay_shop: { <<: *pay, upstream: shop }
  pay_checked: { <<: *pay, route: POST /checked }
  pay_pairwise: { <<: *pay, route: POST /pairwise }
  pay_hung: { <<: *pay, upstream: hung }
  pay_failing: { <<: *pay, upstream: failing }
  pay_throttled: { <<: *pay, upstream: throttled }
  pay_wordy: { <<: *pay, upstream: wordy }
  get_stalled: { upstream: hung, route: "GET /files/{id}" }

facts:
  large: { for: pay_checked, http: { upstream: bank, path: "/orders/{args.order}" }, keep: [currency, total] }

rules:
  - { name: pay-small, for: pay, up_to: 100 USD, effect: allow }
  - { name: pay-large, for: pay, over: 100 USD, effect: hold, approvers: { roles: [lead] }, expires: 7d }
  - { name: pay-never, for: pay, over: 9000 USD, effect: deny }
  - { name: pay-in-total, for: pay_checked, when: amount.minor > facts.large.total, effect: deny }
  - { name: ids-differ, for: pay_pairwise, when: "!args.extra.ids.all(a, args.extra.ids.exists_one(b, a == b))", effect: deny }
  - { name: brief, for: adyen_create_refund, effect: hold, approvers: { roles: [lead] }, expires: 20s }
