# yaml-language-server: $schema=../../../config/schemas/pack.json
# How Stripe's API behaves. `policy.yaml` beside this file has its tools.

# Stripe keeps a key for at least 24 hours, on POST only.
idempotency: { header: Idempotency-Key, kept: 24h }

pass_headers: [Accept, User-Agent, Stripe-Version, Stripe-Account, Stripe-Context]

# Either header moves the call to another account. With both, the pair must be allowed as `ACCOUNT CONTEXT`.
account: >-
  call.headers['stripe-context'] == null ? call.headers['stripe-account']
  : call.headers['stripe-account'] == null ? call.headers['stripe-context']
  : call.headers['stripe-account'] + ' ' + call.headers['stripe-context']

account_header: Stripe-Account
account_prefix: acct_
organisation_key: { prefix: sk_org, account_header: Stripe-Context }

# The version that the facts and lists here were written for, whatever the account's default is.
own_headers: { Stripe-Version: 2026-12-16.endive }

# Where Stripe differs from ISO 4217. Its documentation gives UGX both with no decimals and with two.
# ISO's none is kept here: that reading can only overstate an amount.
decimals: { ISK: 2, MGA: 0 }

errors:
  client: { type: invalid_request_error }
  server: { type: api_error }
  retry_header: Stripe-Should-Retry
  message: error.message

hosts: [api.stripe.com, mcp.stripe.com]
key_pattern: '\b[sr]k_(live|test)_[A-Za-z0-9]{10,}'

setup: tillkeeper secret set stripe-key    # paste a test key, sk_test_… or rk_test_…

webhooks:
  signature:
    hmac:
      over: "{time}.{body}"
      header: Stripe-Signature
      separator: ","
      prefix: v1=
      encoding: hex
      time: { header: Stripe-Signature, prefix: t=, tolerance: 5m }
  events: &events
    name: object.type
    # A thin event has only `related_object`.
    id: "object.related_object != null ? object.related_object.id : object.data.object.id"
    subject: "object.data.object.charge.id != null ? object.data.object.charge.id : object.data.object.charge"
    amount: { value: object.data.object.amount, currency: object.data.object.currency, unit: minor }
    # On later events this is the key of whatever changed the refund, which matches no call of ours.
    key: "object.related_object != null ? object.reason.request.idempotency_key : object.request.idempotency_key"
    # The refund's own time, or an event about an old one could be taken for a call that waits at a reader.
    created: "object.data.object.created != null ? object.data.object.created : object.created"
    says:
      - { when: "object.type in ['refund.failed', 'v1.refund.failed', 'v1.payout.failed', 'v1.payout.canceled']", then: reversed }
      - { when: "object.type == 'v1.payout.paid'", then: confirmed }
      - { when: "object.related_object.type == 'refund'", then: look_up }
      - { when: "object.data.object.object in ['refund', 'payout'] && object.data.object.status in ['failed', 'canceled']", then: reversed }
      - { when: "object.data.object.object == 'refund' && object.data.object.status == 'succeeded'", then: confirmed }
      - { when: "object.data.object.object == 'refund' && object.data.object.status == 'requires_action'", then: awaiting_action }
      - { when: "object.data.object.object == 'refund'", then: submitted }
      - { when: "object.data.object.object == 'payout' && object.data.object.status == 'paid'", then: confirmed }
      - { when: "object.type == 'charge.dispute.created'", then: disputed }
      # A reader that failed names no refund, and may have made one. Its event fits no entry, and so is logged.
      - when: object.data.object.object != null && !(object.type == 'terminal.reader.action_failed' && object.data.object.action.type == 'refund_payment')
        then: ignore

refunds: &refunds
  path: /v1/refunds?limit=100
  items: data
  newest_first: true
  paging: &paging { after_last: { more: has_more, parameter: starting_after } }
  each: &refund
    id: object.id
    subject: "object.charge.id != null ? object.charge.id : object.charge"
    amount: { value: object.amount, currency: object.currency, unit: minor }
    created: object.created
    says:
      - { when: "object.status == 'succeeded'", then: confirmed }
      - { when: "object.status in ['failed', 'canceled']", then: reversed }
      - { when: "object.status == 'requires_action'", then: awaiting_action }
      - { then: submitted }

past_refunds:
  tool: UPSTREAM_create_refund
  refundable: refundable_minor
  list:
    <<: *refunds
    each:
      <<: *refund
      # The other reasons are Stripe's own, or ones that the tool refuses.
      args: >-
        {'charge': object.charge.id != null ? object.charge.id : object.charge, 'amount': object.amount, 'metadata': object.metadata,
        'reason': object.reason in ['duplicate', 'requested_by_customer'] ? object.reason : null}

refund: { path: "/v1/refunds/{id}", each: *refund }

# Stripe gives 45 days.
can_fail_for: 50d

# Says which idempotency key made each refund. Stripe keeps events for 30 days.
origins:
  path: /v1/events?limit=100&type=refund.created
  items: data
  newest_first: true
  paging: *paging
  each:
    <<: *events
    says:
      - { when: "object.data.object.object == 'refund'", then: submitted }
      - { when: "object.data.object.object != null", then: ignore }

# A read cannot show a right to write. Where a tool writes, this shows only that the key can see such objects.
rights:
  - name: Charges and Refunds (read)
    path: /v1/charges?limit=1
    for:
      - refund
      - reconcile
      - contest
      - UPSTREAM_get_charge
      - UPSTREAM_get_refund
      - UPSTREAM_list_charges
      - UPSTREAM_list_refunds
      - UPSTREAM_browse_charges
      - UPSTREAM_browse_refunds
      - UPSTREAM_search_charges
  - name: Payment Intents (read)
    path: /v1/payment_intents?limit=1
    for:
      - refund
      - UPSTREAM_cancel_payment_intent
      - UPSTREAM_get_payment_intent
      - UPSTREAM_list_payment_intents
      - UPSTREAM_browse_payment_intents
      - UPSTREAM_search_payment_intents
  - name: Disputes (read)
    path: /v1/disputes?limit=1
    for: [concede, contest, UPSTREAM_get_dispute, UPSTREAM_list_disputes, UPSTREAM_browse_disputes]
  - name: Customers (read)
    path: /v1/customers?limit=1
    for:
      - contact
      - UPSTREAM_update_customer
      - UPSTREAM_credit_balance
      - UPSTREAM_remove_customer_discount
      - UPSTREAM_get_customer
      - UPSTREAM_list_customers
      - UPSTREAM_browse_customers
      - UPSTREAM_search_customers
      - UPSTREAM_list_customer_balance_transactions
      - UPSTREAM_get_customer_balance_transaction
      - UPSTREAM_get_cash_balance
      - UPSTREAM_list_cash_balance_transactions
      - UPSTREAM_get_cash_balance_transaction
      - UPSTREAM_list_tax_ids
  - name: Payment Methods (read)
    path: /v1/payment_methods?limit=1
    for: [UPSTREAM_get_payment_method, UPSTREAM_list_payment_methods, UPSTREAM_list_customer_payment_methods]
  - name: Balance (read)
    path: /v1/balance_transactions?limit=1
    for: [UPSTREAM_get_balance_transaction, UPSTREAM_list_balance_transactions, UPSTREAM_browse_balance_transactions]
  - name: Invoices (read)
    path: /v1/invoices?limit=1
    for:
      - write_off
      - UPSTREAM_discount_invoice
      - UPSTREAM_create_credit_note
      - UPSTREAM_get_invoice
      - UPSTREAM_list_invoices
      - UPSTREAM_browse_invoices
      - UPSTREAM_search_invoices
      - UPSTREAM_list_invoice_lines
      - UPSTREAM_get_invoice_payment
      - UPSTREAM_list_invoice_payments
      - UPSTREAM_browse_invoice_payments
      - UPSTREAM_get_invoice_item
      - UPSTREAM_list_invoice_items
      - UPSTREAM_browse_invoice_items
  - name: Credit Notes (read)
    path: /v1/credit_notes?limit=1
    for:
      - UPSTREAM_create_credit_note
      - UPSTREAM_get_credit_note
      - UPSTREAM_list_credit_notes
      - UPSTREAM_list_credit_note_lines
      - UPSTREAM_browse_credit_notes
  - name: Subscriptions (read)
    path: /v1/subscriptions?limit=1
    for:
      - stop_renewal
      - pause
      - resume
      - UPSTREAM_cancel_subscription
      - UPSTREAM_update_subscription
      - UPSTREAM_discount_subscription
      - UPSTREAM_remove_subscription_discount
      - UPSTREAM_get_subscription
      - UPSTREAM_list_subscriptions
      - UPSTREAM_browse_subscriptions
      - UPSTREAM_search_subscriptions
      - UPSTREAM_get_subscription_item
      - UPSTREAM_list_subscription_items
      - UPSTREAM_get_subscription_schedule
      - UPSTREAM_list_subscription_schedules
  - { name: Coupons (read), path: "/v1/coupons?limit=1", for: [coupon, discount, UPSTREAM_get_coupon, UPSTREAM_list_coupons] }
  - name: Promotion Codes (read)
    path: /v1/promotion_codes?limit=1
    for: [discount, UPSTREAM_get_promotion_code, UPSTREAM_list_promotion_codes, UPSTREAM_browse_promotion_codes]
  - { name: Prices (read), path: "/v1/prices?limit=1", for: [UPSTREAM_get_price, UPSTREAM_list_prices, UPSTREAM_search_prices] }
  - { name: Products (read), path: "/v1/products?limit=1", for: [UPSTREAM_get_product, UPSTREAM_list_products, UPSTREAM_search_products] }
  - { name: Customer Portal (read), path: "/v1/billing_portal/configurations?limit=1", for: [portal] }
  - { name: Payouts (read), path: "/v1/payouts?limit=1", for: [payout] }
  - { name: Transfers (read), path: "/v1/transfers?limit=1", for: [UPSTREAM_create_transfer, UPSTREAM_reverse_transfer] }
  - { name: Application Fees (read), path: "/v1/application_fees?limit=1", for: [UPSTREAM_refund_application_fee] }
  - { name: Events (read), path: "/v1/events?limit=1", for: [reconcile] }
