# yaml-language-server: $schema=../config/schemas/policy.json
# The pack supplies Stripe's tools and facts. What is allowed is up to this file.
version: 1

rules:
  - { name: reads, for: read, effect: allow }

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
    # Stripe has accepted the refund and needs something more, such as the customer's bank details.
    awaiting_action: Your refund of {amount} has been started, and needs a further step before it is paid.
  - for: stripe_refund_at_terminal
    awaiting_action: Present your card at the reader to get your refund of {amount}.
    duplicate: Your refund of {amount} has already been started at the reader.

redact:
  - for: stripe_*
    fields: [email, receipt_email, phone, address]
  # An invoice has its own copy of each.
  - for: stripe_*
    fields: [customer_email, customer_phone, customer_address]

tests:
  - name: a charge can be read
    call: { agent: support-bot, tool: stripe_get_charge, args: { id: ch_1 } }
    expect: { effect: allow }

  - name: a small refund is paid at once
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 1999 } }
    facts:
      charge: &charge { id: ch_1, currency: usd, amount: 500000, amount_refunded: 0, created: 1767225600, disputed: false }
    expect: { effect: allow, amount: 19.99 USD }

  - name: with no amount, all that remains is judged
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1 } }
    facts: { charge: { <<: *charge, amount_refunded: 476000 } }
    expect: { effect: hold, amount: 240 USD, rules: [review-refunds] }

  - name: a refund beyond everyone's authority is denied at once
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1 } }
    facts: { charge: { <<: *charge, amount: 600000 } }
    expect: { effect: deny, rules: [too-large] }

  - name: a refund of more than is left is denied
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: { <<: *charge, amount_refunded: 499000 } }
    expect: { effect: deny, rules: [within-what-was-paid] }

  - name: a disputed charge is not refunded
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: { <<: *charge, disputed: true } }
    expect: { effect: deny, rules: [no-open-dispute] }

  - name: the day's budget holds
    earlier:
      - call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 500000 } }
      - call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 499000 } }
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: *charge }
    expect: { code: limit_exceeded }

  - name: small refunds cannot add up to a large one
    earlier:
      - call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 29000 } }
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: *charge }
    expect: { effect: hold, rules: [each-payment] }

  - name: nor can a customer's refunds over several payments
    earlier:
      - call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_2, amount: 49000 } }
        facts: { charge: { <<: *charge, id: ch_2, customer: cus_1 } }
        ago: 200d
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: { <<: *charge, customer: cus_1 } }
    expect: { effect: hold, rules: [each-customer] }

  - name: two guests do not share a budget
    earlier:
      - call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_2, amount: 49000 } }
        facts: { charge: { <<: *charge, id: ch_2 } }
    call: { agent: support-bot, tool: stripe_create_refund, args: { charge: ch_1, amount: 2000 } }
    facts: { charge: *charge }
    expect: { effect: allow }
