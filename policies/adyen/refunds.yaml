# yaml-language-server: $schema=../../config/schemas/policy.json
# The pack supplies the provider's tools. What is allowed is up to this file.
version: 1

rules:
  # A currency that is not listed counts as above, and so does an unknown amount.
  - { name: small-refunds, for: refund, up_to: [100 USD, 90 EUR], effect: allow }

  - name: review-refunds
    for: refund
    over: [100 USD, 90 EUR]
    effect: hold
    approvers: { roles: [finance] }
    reason: A refund of this size needs a person's approval.

tests:
  - name: a small refund is paid at once
    call:
      agent: support-bot
      tool: adyen_create_refund
      args: { version: v72, payment: P1, merchantAccount: YourMerchantAccount, amount: { value: 1999, currency: USD } }
    expect: { effect: allow, amount: 19.99 USD }

  - name: a large refund waits
    call:
      agent: support-bot
      tool: adyen_create_refund
      args: { version: v72, payment: P1, merchantAccount: YourMerchantAccount, amount: { value: 24000, currency: USD } }
    expect: { effect: hold, amount: 240.00 USD }
