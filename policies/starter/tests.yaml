# yaml-language-server: $schema=../../config/schemas/policy.json
# `tillkeeper policy test` runs these offline. `<<: *base` copies the first test, and a key beside it replaces that part.
version: 1

tests:
  - &base
    name: a small, recent refund is automatic
    now: 2026-03-10T12:00:00Z
    user: { sub: c-1 }
    call: &call { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 49.99, reason: damaged } }
    facts: &facts
      order: &order
        id: o-1
        customer_id: c-1
        currency: USD
        total_cents: 900000
        refunded_cents: 0
        paid_at: "2026-03-01T09:00:00Z"
        disputed: false
      risk: { score: 10 }
    expect: { effect: allow, amount: 49.99 USD, answer: We have issued your refund of 49.99 USD. }

  - <<: *base
    name: a customer can read their own order
    call: { agent: support-bot, tool: get_order, args: { order_id: o-1 } }
    expect: { effect: allow }

  - <<: *base
    name: another customer's order is not refunded
    user: { sub: c-2 }
    expect: { effect: deny, rules: [own-orders-only] }

  - <<: *base
    name: nothing is refunded when nobody is signed in
    user: null
    expect: { effect: deny, rules: [own-orders-only] }

  # A test gives its own lists, so that it does not depend on who is in the files.
  - <<: *base
    name: a customer on the block list gets nothing
    lists: { blocked: [c-1] }
    expect: { effect: deny, rules: [blocked-customers] }

  - &vip
    <<: *base
    name: a VIP gets more at 09:00 in New York
    now: 2026-03-10T13:00:00Z
    lists: { vip: [c-1] }
    call: { <<: *call, args: { order_id: o-1, amount: 240, reason: damaged } }
    expect: { effect: allow, rules: [vip-refunds] }

  - <<: *vip
    name: but not a minute earlier, and people then have two working days
    now: 2026-03-10T12:59:00Z
    vars: { review_time: 16 business hours }
    expect: { effect: hold, rules: [review], expires: "2026-03-11T17:00:00-04:00" }

  - <<: *base
    name: an invented order is denied
    facts: { order: null }
    expect: { effect: deny, rules: [facts.order] }

  - <<: *base
    name: a refund cannot name a destination
    call: { <<: *call, args: { order_id: o-1, amount: 20, reason: damaged, to: acct-9 } }
    expect: { code: invalid_request }

  - <<: *base
    name: a disputed order is not refunded
    facts: { <<: *facts, order: { <<: *order, disputed: true } }
    expect: { effect: deny, rules: [no-open-dispute] }

  - <<: *base
    name: after 30 days a person decides
    now: 2026-04-15T12:00:00Z
    expect: { effect: hold, rules: [review] }

  - <<: *base
    name: after 90 days it is too late
    now: 2026-06-15T12:00:00Z
    expect: { effect: deny, answer: This order is too old for us to refund. }

  - <<: *base
    name: more than is left is denied
    facts: { <<: *facts, order: { <<: *order, refunded_cents: 896000 } }
    expect: { effect: deny, rules: [within-what-was-paid] }

  - <<: *base
    name: the same refund twice is a duplicate
    earlier: [{ call: *call, ago: 2h }]
    expect: { code: duplicate }

  - <<: *base
    name: small refunds add up
    earlier:
      - { call: { <<: *call, args: { order_id: o-1, amount: 260, reason: damaged } }, ago: 5d }
    expect: { effect: hold, rules: [customer-month] }

  - <<: *base
    name: and they add up over a year
    earlier:
      - call: { <<: *call, args: { order_id: o-2, amount: 480, reason: damaged } }
        facts: { order: { <<: *order, id: o-2, paid_at: "2025-08-01T09:00:00Z" } }
        ago: 200d
    expect: { effect: hold, rules: [customer-year] }

  # 60 EUR are worth 64.80 USD.
  - &budget
    <<: *base
    name: all currencies share the day's budget
    now: 2026-03-11T03:59:00Z
    vars: { daily_budget: 110 USD }
    earlier:
      - call: { <<: *call, args: { order_id: o-2, amount: 60, reason: damaged } }
        facts: { order: { <<: *order, id: o-2, currency: EUR } }
        ago: 2h
    expect: { code: limit_exceeded, rules: [company-day] }

  - <<: *budget
    name: which is new at midnight in New York
    now: 2026-03-11T04:00:00Z
    expect: { effect: allow }

  - <<: *budget
    name: the month has a budget too
    now: 2026-03-11T04:00:00Z
    vars: { monthly_budget: 110 USD }
    expect: { code: limit_exceeded, rules: [company-month] }

  - <<: *base
    name: a risky customer goes to the risk team
    facts: { <<: *facts, risk: { score: 85 } }
    expect: { effect: hold, approvers: { roles: [risk] } }

  - <<: *base
    name: so does everyone while the fraud service is down
    facts: { <<: *facts, risk: unavailable }
    expect: { effect: hold, rules: [risk-unknown] }

  - <<: *base
    name: a support lead may approve 240 dollars
    call: { <<: *call, args: { order_id: o-1, amount: 240, reason: damaged } }
    expect: { effect: hold, approvers: { roles: [support-lead, finance] } }

  - <<: *base
    name: only finance may approve 800 dollars
    call: { <<: *call, args: { order_id: o-1, amount: 800, reason: damaged } }
    expect: { effect: hold, approvers: { roles: [finance] } }

  - <<: *base
    name: 2,400 dollars take two people
    call: { <<: *call, args: { order_id: o-1, amount: 2400, reason: damaged } }
    expect: { effect: hold, approvers: { roles: [finance], quorum: 2 } }

  - <<: *base
    name: 8,000 dollars are blocked
    call: { <<: *call, args: { order_id: o-1, amount: 8000, reason: damaged } }
    expect: { effect: deny, rules: [too-large] }

  - <<: *base
    name: 80 pounds are more than 100 dollars
    call: { <<: *call, args: { order_id: o-1, amount: 80, reason: damaged } }
    facts: { <<: *facts, order: { <<: *order, currency: GBP } }
    expect: { effect: hold, rules: [review] }

  - <<: *base
    name: a currency with no rate is blocked
    facts: { <<: *facts, order: { <<: *order, currency: BRL } }
    expect: { effect: deny, rules: [too-large] }
