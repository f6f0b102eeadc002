# The pack's tests, for an upstream named `adyen`, an agent `bot` with every tool and the account `Shop`, and one rule.
version: 1

rules:
  - { name: small, for: [refund, cancel], up_to: [100 USD, 100 EUR], effect: allow }

tests:
  - name: a refund is in minor units
    call: { agent: bot, tool: adyen_create_refund, args: { version: v72, payment: P1, merchantAccount: Shop, amount: { value: 1999, currency: EUR } } }
    expect: { effect: allow, amount: 19.99 EUR }

  - name: rupiah are sent whole
    call: { agent: bot, tool: adyen_create_refund, args: { version: v72, payment: P1, merchantAccount: Shop, amount: { value: 5000, currency: IDR } } }
    expect: { amount: 5000 IDR }

  - name: another merchant account is denied
    call: { agent: bot, tool: adyen_create_refund, args: { version: v72, payment: P1, merchantAccount: Other, amount: { value: 1, currency: EUR } } }
    expect: { rules: [account] }

  - name: splits are refused
    call: { agent: bot, tool: adyen_create_refund, args: { version: v72, payment: P1, merchantAccount: Shop, amount: { value: 1, currency: EUR }, splits: [] } }
    expect: { code: invalid_request }

  - name: a reversal is above every threshold
    call: { agent: bot, tool: adyen_reverse_payment, args: { version: v72, payment: P1, merchantAccount: Shop } }
    expect: { effect: deny, amount: unknown }

  - name: so is a cancellation
    call: { agent: bot, tool: adyen_cancel_payment, args: { version: v72, payment: P1, merchantAccount: Shop } }
    expect: { effect: deny, amount: unknown }

  - name: the classic route is a refund too
    call: { agent: bot, tool: adyen_classic_refund, args: { version: v68, originalReference: P1, merchantAccount: Shop, modificationAmount: { value: 500, currency: USD } } }
    expect: { effect: allow, amount: 5 USD }

  - name: and so is its reversal
    call: { agent: bot, tool: adyen_classic_cancel_or_refund, args: { version: v68, originalReference: P1, merchantAccount: Shop } }
    expect: { effect: deny, amount: unknown }
