# yaml-language-server: $schema=../../../config/schemas/pack.json
# How Mollie's API behaves. `policy.yaml` beside this file has its tools.
# There are no `decimals`, since Mollie's are those of ISO 4217.

idempotency: { header: Idempotency-Key, kept: 1h }

pass_headers: [Accept, User-Agent]

# Mollie's SDK takes no key that starts in another way.
token_prefixes: [test_, live_, access_]

# The SDK picks its exception by `status`, and takes its text from `detail`.
errors:
  beside: { status: "{status}", title: "{code}", detail: "{message}" }
  message: detail

hosts: [api.mollie.com]
key_pattern: '\b(live|test|access)_[A-Za-z0-9]{30,}\b'

setup: tillkeeper secret set mollie-key    # paste a test API key, test_…

# These are the signed, "next-gen" webhooks. A thin event has no `_embedded`.
webhooks:
  signature:
    # Mollie's own verifier takes the digest with or without its prefix.
    hmac: { over: "{body}", header: X-Mollie-Signature, separator: ",", prefix: [sha256=, ""], encoding: hex }
  events:
    name: object.type
    id: object.entityId
    subject: object._embedded.entity.paymentId
    amount: { value: object._embedded.entity.amount.value, currency: object._embedded.entity.amount.currency, unit: major }
    created: object._embedded.entity.createdAt
    says:
      # A failure comes first, so that it never depends on a further read.
      - { when: "object.type in ['refund.failed', 'refund.canceled']", then: reversed }
      - { when: "object.type.startsWith('refund.') && object._embedded.entity == null", then: look_up }
      - { when: "object.type == 'refund.refunded'", then: confirmed }
      - { when: "object.type == 'refund.queued'", then: awaiting_action }
      - { when: "object.type in ['refund.pending', 'refund.processing']", then: submitted }
      - { when: "object.type == 'chargeback.received' && object._embedded.entity != null", then: disputed }
      # What is left of those two kinds fits no entry, and so is logged.
      - { when: "!object.type.startsWith('refund.') && object.type != 'chargeback.received'", then: ignore }

# The list has no filter by time.
refunds: &refunds
  path: /v2/refunds?limit=250
  items: _embedded.refunds
  newest_first: true
  paging: { link: { field: _links.next.href } }
  each: &refund
    id: object.id
    subject: object.paymentId
    amount: { value: object.amount.value, currency: object.amount.currency, unit: major }
    created: object.createdAt
    says:
      - { when: "object.status == 'refunded'", then: confirmed }
      - { when: "object.status in ['failed', 'canceled']", then: reversed }
      - { when: "object.status == 'queued'", then: awaiting_action }
      - { when: "object.status in ['pending', 'processing']", then: submitted }

past_refunds:
  tool: UPSTREAM_create_refund
  refundable: refundable_minor
  list:
    <<: *refunds
    each:
      <<: *refund
      args: >-
        {'paymentId': object.paymentId, 'description': object.description,
        'amount': {'value': object.amount.value, 'currency': object.amount.currency}}

refund: { path: "/v2/payments/{subject}/refunds/{id}", each: *refund }

rights:
  - name: payments.read
    for: [refund, UPSTREAM_get_payment, UPSTREAM_list_chargebacks, UPSTREAM_list_customer_payments]
    path: /v2/payments?limit=1
  - { name: refunds.read, for: [refund, reconcile, UPSTREAM_get_refund, UPSTREAM_list_refunds], path: /v2/refunds?limit=1 }
  - { name: customers.read, for: [UPSTREAM_get_customer, UPSTREAM_list_customer_payments], path: /v2/customers?limit=1 }
