# yaml-language-server: $schema=../../../config/schemas/pack.json
# How Square's API behaves. `policy.yaml` beside this file has its tools.

# The key travels in the body. Square does not say how long it keeps one, so little is assumed.
idempotency: { field: idempotency_key, kept: 1h }

pass_headers: [Accept, User-Agent, Square-Version]

errors:
  beside: { errors: [{ category: INVALID_REQUEST_ERROR, code: "{code}", detail: "{message}" }] }
  message: errors.detail

hosts: [connect.squareup.com, connect.squareupsandbox.com]
key_pattern: '\b(EAAA[A-Za-z0-9_-]{56,}|sq0(atp|csp)-[A-Za-z0-9_-]{20,})'

setup: tillkeeper secret set square-key    # paste a sandbox access token

webhooks:
  signature: { hmac: { over: "{url}{body}", header: X-Square-HmacSha256-Signature, encoding: base64 } }
  events:
    name: object.type
    id: "object.data.object.dispute != null ? object.data.object.dispute.id : object.data.object.refund.id"
    # A refund made at a terminal is known by the terminal's id for it, since it has no other until the card is presented.
    started_as: object.data.object.refund.terminal_refund_id
    subject: "object.data.object.dispute != null ? object.data.object.dispute.disputed_payment.payment_id : object.data.object.refund.payment_id"
    amount: { value: object.data.object.refund.amount_money.amount, currency: object.data.object.refund.amount_money.currency, unit: minor }
    says:
      # The terminal has made a refund, whose own events say how it ends.
      - { when: "object.type == 'terminal.refund.updated' && object.data.object.refund.refund_id != null", then: submitted }
      - { when: "object.type == 'terminal.refund.updated' && object.data.object.refund.status == 'CANCELED'", then: reversed }
      - { when: "object.type in ['terminal.refund.created', 'terminal.refund.updated']", then: ignore }
      - { when: "object.data.object.refund.status == 'COMPLETED'", then: confirmed }
      - { when: "object.data.object.refund.status in ['FAILED', 'REJECTED']", then: reversed }
      - { when: "object.data.object.refund.status == 'PENDING'", then: submitted }
      - { when: "object.type == 'dispute.created'", then: disputed }
      - { when: "!object.type.startsWith('refund.')", then: ignore }

refunds: &refunds
  path: /v2/refunds?limit=100&begin_time={time}
  items: refunds
  paging: { cursor: { field: cursor, parameter: cursor } }
  each: &refund
    id: object.id
    started_as: object.terminal_refund_id
    subject: object.payment_id
    amount: { value: object.amount_money.amount, currency: object.amount_money.currency, unit: minor }
    created: object.created_at
    says:
      - { when: "object.status == 'COMPLETED'", then: confirmed }
      - { when: "object.status in ['FAILED', 'REJECTED']", then: reversed }
      - { then: submitted }

past_refunds:
  tool: UPSTREAM_create_refund
  refundable: refundable_minor
  list:
    <<: *refunds
    each:
      <<: *refund
      args: >-
        {'idempotency_key': 'replay', 'payment_id': object.payment_id, 'reason': object.reason,
        'amount_money': {'amount': object.amount_money.amount, 'currency': object.amount_money.currency}}

refund: { path: "/v2/refunds/{id}", at: refund, each: *refund }

rights:
  - { name: PAYMENTS_READ, for: "*", path: /v2/payments?limit=1 }
