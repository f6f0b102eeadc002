# The pack's tests, for an upstream named `square`, an agent `bot` with every tool and the account `Shop`, and one rule.
version: 1

rules:
  - { name: small, for: [refund], up_to: [100 USD, 100 EUR], effect: allow }

tests:
  - name: a refund is in minor units
    call: { agent: bot, tool: square_create_refund, args: { idempotency_key: k, payment_id: P1, amount_money: { amount: 1999, currency: USD } } }
    facts: { paid: &paid { payment: { id: P1, created_at: "2026-01-01T00:00:00Z", total_money: { amount: 9000, currency: USD } } } }
    expect: { effect: allow, amount: 19.99 USD }

  - name: it needs its key
    call: { agent: bot, tool: square_create_refund, args: { payment_id: P1, amount_money: { amount: 1999, currency: USD } } }
    expect: { code: invalid_request }

  - name: it cannot go to a gift card
    call: { agent: bot, tool: square_create_refund, args: { idempotency_key: k, payment_id: P1, destination_id: gftc, amount_money: { amount: 1999, currency: USD } } }
    expect: { code: invalid_request }

  - name: one at a terminal is a refund too
    call: { agent: bot, tool: square_refund_at_terminal, args: { idempotency_key: k, refund: { payment_id: P1, amount_money: { amount: 1999, currency: USD } } } }
    facts: { paid: *paid }
    expect: { effect: allow, amount: 19.99 USD }

  - name: an unlinked refund is a payout
    call: { agent: bot, tool: square_create_unlinked_refund, args: { idempotency_key: k, unlinked: true, destination_id: cnon, amount_money: { amount: 1999, currency: USD } } }
    expect: { rules: [no-rule], amount: 19.99 USD }
