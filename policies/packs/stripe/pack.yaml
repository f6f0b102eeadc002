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

# Where Stripe differs from ISO 4217. Its documentation gives UGX both with no decimals and with two.
# ISO's none is kept here: that reading can only overstate an amount.
decimals: { ISK: 2, MGA: 0 }

errors:
  client: { type: invalid_request_error }
  server: { type: api_error }
  retry_header: Stripe-Should-Retry

hosts: [api.stripe.com, mcp.stripe.com]
key_pattern: '\b[sr]k_(live|test)_[A-Za-z0-9]{10,}'

webhooks:
  signature: { timestamped_hmac: { header: Stripe-Signature, tolerance_seconds: 300 } }
  events: &events
    id: data.object.id
    subject: data.object.charge
    amount: data.object.amount
    currency: data.object.currency
    # On later events this is the key of whatever changed the refund, which matches no call of ours.
    key: request.idempotency_key
    created: created
    says:
      - { where: { data.object.object: [refund], data.object.status: [succeeded] }, then: confirmed }
      - { where: { data.object.object: [refund], data.object.status: [failed, canceled] }, then: reversed }
      - { where: { data.object.object: [refund] }, then: submitted }
      - { where: { data.object.object: [payout], data.object.status: [paid] }, then: confirmed }
      - { where: { data.object.object: [payout], data.object.status: [failed, canceled] }, then: reversed }
      - { where: { type: [charge.dispute.created] }, then: disputed }

refunds:
  path: /v1/refunds?limit=100
  items: data
  paging: &paging { after_last: { more: has_more, parameter: starting_after } }
  each:
    id: id
    subject: charge
    amount: amount
    currency: currency
    created: created
    says:
      - { where: { status: [succeeded] }, then: confirmed }
      - { where: { status: [failed, canceled] }, then: reversed }
      - { where: {}, then: submitted }

# Says which idempotency key made each refund. Stripe keeps events for 30 days.
origins:
  path: /v1/events?limit=100&type=refund.created
  items: data
  paging: *paging
  each: *events
