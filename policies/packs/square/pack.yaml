# How Square's API behaves. `policy.yaml` beside this file has its tools.

# The key travels in the body. Square does not say how long it keeps one, so little is assumed.
idempotency: { field: idempotency_key, kept: 1h }

pass_headers: [Accept, User-Agent, Square-Version]

errors:
  beside: { errors: [{ category: INVALID_REQUEST_ERROR, code: "{code}", detail: "{message}" }] }

hosts: [connect.squareup.com, connect.squareupsandbox.com]
key_pattern: '\b(EAAA[A-Za-z0-9_-]{56,}|sq0(atp|csp)-[A-Za-z0-9_-]{20,})'

webhooks:
  signature: { url_hmac: { header: X-Square-HmacSha256-Signature } }
  events:
    id: [data.object.refund.id, data.object.dispute.id]
    subject: [data.object.refund.payment_id, data.object.dispute.disputed_payment.payment_id]
    amount: data.object.refund.amount_money.amount
    currency: data.object.refund.amount_money.currency
    says:
      - { where: { data.object.refund.status: [COMPLETED] }, then: confirmed }
      - { where: { data.object.refund.status: [FAILED, REJECTED] }, then: reversed }
      - { where: { type: [dispute.created] }, then: disputed }

refunds:
  path: /v2/refunds?limit=100&begin_time={time}
  items: refunds
  paging: { cursor: cursor }
  each:
    id: id
    subject: payment_id
    amount: amount_money.amount
    currency: amount_money.currency
    created: created_at
    says:
      - { where: { status: [COMPLETED] }, then: confirmed }
      - { where: { status: [FAILED, REJECTED] }, then: reversed }
      - { where: {}, then: submitted }
