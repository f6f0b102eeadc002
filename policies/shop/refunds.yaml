# yaml-language-server: $schema=../../config/schemas/policy.json
# When a refund is paid, held or denied. `tillkeeper init --starter` writes a fuller policy.
version: 1

rules:
  - name: within-what-was-paid
    for: refund
    when: amount.minor > values.refundable_minor
    effect: deny
    reason: That is more than is left to refund.

  - name: no-open-dispute
    for: refund
    when: values.disputed
    effect: deny
    reason: This payment cannot be refunded here.
    note: It is disputed, so a refund could pay the customer twice.

  # A currency that is not listed counts as above.
  - name: small-refunds
    for: refund
    up_to: [100 USD, 90 EUR]
    effect: allow

  - name: review-refunds
    for: refund
    over: [100 USD, 90 EUR]
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: 4h
    reason: A refund of this size needs a person's approval.

  - name: too-large
    for: refund
    when: amount.currency in ['USD', 'EUR'] # the day's budget stops any other, and says why
    over: [5000 USD, 4500 EUR]
    effect: deny
    reason: Nobody has the authority to approve a refund of this size.

authority:
  - { role: support-lead, for: refund, up_to: [500 USD, 450 EUR] }
  - { role: finance, for: refund, up_to: [5000 USD, 4500 EUR] }

limits:
  # Without these two, a large refund could be had with nobody asked, as many small ones.
  - name: each-payment
    for: refund
    per: [call.subject]
    window: 365d
    total: [300 USD, 270 EUR]
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: 4h
    reason: The refunds of this payment add up to more than is paid without a person's approval.

  # A payment that names no customer counts as a customer of its own.
  - name: each-customer
    for: refund
    per: ["call.customer != null ? call.customer : call.subject"]
    window: 365d
    total: [500 USD, 400 EUR]
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: 4h
    reason: This customer's refunds add up to more than is paid without a person's approval.

  - name: daily-budget
    for: refund
    window: 24h
    total: [10000 USD, 9000 EUR]
    effect: deny
    reason: Today's budget for refunds is spent.

answers:
  - for: refund
    pending_approval: We are reviewing your refund of {amount}.
    rejected: We have reviewed your request, and cannot make this refund.
    expired: We could not review your refund in time. Please contact us again.
    succeeded: We have issued your refund of {amount}.
    duplicate: We have already issued your refund of {amount}.

tests:
  - name: a small refund is paid at once
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 19.99 } }
    facts:
      order: &order { id: o-1, customer_id: c-1, currency: USD, total_cents: 900000, refunded_cents: 0, disputed: false }
    expect: { effect: allow, amount: 19.99 USD }

  - name: a large refund waits
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 240 } }
    facts: { order: *order }
    expect: { effect: hold, rules: [review-refunds] }

  - name: a refund beyond everyone's authority is denied at once
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 6000 } }
    facts: { order: *order }
    expect: { effect: deny, rules: [too-large] }

  - name: a refund of more than is left is denied
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 20 } }
    facts: { order: { <<: *order, refunded_cents: 899000 } }
    expect: { effect: deny, rules: [within-what-was-paid] }

  - name: a disputed order is not refunded
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 20 } }
    facts: { order: { <<: *order, disputed: true } }
    expect: { effect: deny, rules: [no-open-dispute] }

  - name: the day's budget holds
    earlier:
      - call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 5000 } }
      - call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 4990 } }
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 20 } }
    facts: { order: *order }
    expect: { code: limit_exceeded }

  - name: small refunds cannot add up to a large one
    earlier:
      - call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 290 } }
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 20 } }
    facts: { order: *order }
    expect: { effect: hold, rules: [each-payment] }

  - name: nor can a customer's refunds over several orders
    earlier:
      - call: { agent: support-bot, tool: refund_order, args: { order_id: o-2, amount: 490 } }
        facts: { order: { <<: *order, id: o-2 } }
        ago: 200d
    call: { agent: support-bot, tool: refund_order, args: { order_id: o-1, amount: 20 } }
    facts: { order: *order }
    expect: { effect: hold, rules: [each-customer] }
