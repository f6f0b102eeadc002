# The pack's tests, for an upstream named `paypal`, an agent `bot` with every tool and the account `Shop`, and one rule.
version: 1

rules:
  - { name: small, for: [refund, payout], up_to: [100 USD, 100 EUR], effect: allow }

tests:
  - name: a refund is a decimal in major units
    call: { agent: bot, tool: paypal_create_refund, args: { id: C1, amount: { value: ".5", currency_code: USD } } }
    facts: { capture: &capture { id: C1, amount: { value: "240.00", currency_code: USD }, create_time: "2026-01-01T00:00:00Z" } }
    expect: { effect: allow, amount: 0.50 USD }

  - name: an empty body is the whole capture
    call: { agent: bot, tool: paypal_create_refund, args: { id: C1 } }
    facts: { capture: *capture }
    expect: { effect: deny, amount: 240 USD }

  - name: a negative amount is refused
    call: { agent: bot, tool: paypal_create_refund, args: { id: C1, amount: { value: "-5", currency_code: USD } } }
    expect: { code: invalid_request }

  - name: an empty amount is refused
    call: { agent: bot, tool: paypal_create_refund, args: { id: C1, amount: {} } }
    expect: { code: invalid_request }

  - name: the older routes are refunds too
    call: { agent: bot, tool: paypal_refund_sale, args: { id: S1, amount: { total: "19.99", currency: EUR } } }
    facts: { payment: &payment { id: S1, amount: { total: "90.00", currency: EUR }, create_time: "2026-01-01T00:00:00Z" } }
    expect: { amount: 19.99 EUR }

  - name: also with no amount
    call: { agent: bot, tool: paypal_refund_capture, args: { id: S1 } }
    facts: { payment: *payment }
    expect: { amount: 90 EUR }

  - name: a batch is summed
    call: { agent: bot, tool: paypal_create_payout, args: { sender_batch_header: { sender_batch_id: b1 }, items: [{ receiver: a@example.com, amount: { value: "60", currency: USD } }, { receiver: a@example.com, amount: { value: "40.01", currency: USD } }] } }
    expect: { effect: deny, amount: 100.01 USD }

  - name: a batch in two currencies is refused
    call: { agent: bot, tool: paypal_create_payout, args: { sender_batch_header: { sender_batch_id: b1 }, items: [{ receiver: a@example.com, amount: { value: "1", currency: USD } }, { receiver: a@example.com, amount: { value: "1", currency: EUR } }] } }
    expect: { code: invalid_request }
