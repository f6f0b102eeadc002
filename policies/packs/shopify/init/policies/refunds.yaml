# yaml-language-server: $schema=../../config/schemas/policy.json
# The pack supplies Shopify's tools and facts. What is allowed is up to this file.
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
    reason: This order cannot be refunded here.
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
  - name: each-order
    for: refund
    per: [call.subject]
    window: 365d
    total: [300 USD, 270 EUR]
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: 4h
    reason: The refunds of this order add up to more than is paid without a person's approval.

  # An order that names no customer counts as a customer of its own.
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
    reversed: Your refund of {amount} could not be completed.
  # Shopify's answer means only that it has started a job.
  - for: shopify_cancel_and_refund_order
    succeeded: We are cancelling your order, with a refund of {amount}.
    duplicate: We have already started a refund of {amount} for this order.

redact:
  # The `displayName` of a customer with no name is their email address or phone number.
  - for: shopify_*
    fields: [displayName, email, emailAddress, phone, phoneNumber, billingAddress, shippingAddress, displayAddress, defaultAddress, addresses, addressesV2]

tests:
  - name: an order can be read
    call: { agent: support-bot, tool: shopify_get_order, args: { id: gid://shopify/Order/1 } }
    expect: { effect: allow }

  - name: a small refund is paid at once
    call: &small
      agent: support-bot
      tool: shopify_create_refund
      args:
        input:
          orderId: &id gid://shopify/Order/1
          transactions: [&back { orderId: *id, parentId: gid://shopify/OrderTransaction/1, kind: REFUND, gateway: shopify_payments, amount: "20.00" }]
    facts: &facts
      shop:
        order: &order
          id: *id
          processedAt: "2026-01-01T00:00:00Z"
          currencyCode: USD
          presentmentCurrencyCode: USD
          disputes: []
          totalReceivedSet: { presentmentMoney: { amount: "5000.0" } }
          netPaymentSet: { presentmentMoney: { amount: "5000.0" } }
          transactions: [{ id: gid://shopify/OrderTransaction/1, kind: SALE, status: SUCCESS, gateway: shopify_payments }]
    expect: { effect: allow, amount: 20 USD }

  - name: store credit counts towards the amount
    call:
      <<: *small
      args: { input: { orderId: *id, transactions: [*back], refundMethods: [{ storeCreditRefund: { amount: { amount: "220.00", currencyCode: USD } } }] } }
    facts: *facts
    expect: { effect: hold, amount: 240 USD, rules: [review-refunds] }

  - name: a refund beyond everyone's authority is denied at once
    call: { <<: *small, args: { input: { orderId: *id, transactions: [{ <<: *back, amount: "6000" }] } } }
    facts:
      shop:
        order: { <<: *order, totalReceivedSet: &large { presentmentMoney: { amount: "6000.0" } }, netPaymentSet: *large }
    expect: { effect: deny, rules: [too-large] }

  - name: a refund of more than is left is denied
    call: *small
    facts: { shop: { order: { <<: *order, netPaymentSet: { presentmentMoney: { amount: "10.0" } } } } }
    expect: { effect: deny, rules: [within-what-was-paid] }

  - name: a disputed order is not refunded
    call: *small
    facts: { shop: { order: { <<: *order, disputes: [{ status: NEEDS_RESPONSE }] } } }
    expect: { effect: deny, rules: [no-open-dispute] }

  - name: the day's budget holds
    earlier:
      - call: { <<: *small, args: { input: { orderId: *id, transactions: [{ <<: *back, amount: "5000" }] } } }
      - call: { <<: *small, args: { input: { orderId: *id, transactions: [{ <<: *back, amount: "4990" }] } } }
    call: *small
    facts: *facts
    expect: { code: limit_exceeded }

  - name: small refunds cannot add up to a large one
    earlier:
      - call: { <<: *small, args: { input: { orderId: *id, transactions: [{ <<: *back, amount: "290" }] } } }
    call: *small
    facts: *facts
    expect: { effect: hold, rules: [each-order] }

  - name: nor can a customer's refunds over several orders
    earlier:
      - call: &other { <<: *small, args: { input: { orderId: &second gid://shopify/Order/2, transactions: [{ <<: *back, orderId: *second, amount: "490" }] } } }
        facts: { shop: { order: { <<: *order, id: *second, customer: &ann { id: gid://shopify/Customer/1 } } } }
        ago: 200d
    call: *small
    facts: { shop: { order: { <<: *order, customer: *ann } } }
    expect: { effect: hold, rules: [each-customer] }

  - name: two guests do not share a budget
    earlier:
      - call: *other
        facts: { shop: { order: { <<: *order, id: *second } } }
    call: *small
    facts: *facts
    expect: { effect: allow }
