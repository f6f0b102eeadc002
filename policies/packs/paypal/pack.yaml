# How PayPal's API behaves. `policy.yaml` beside this file has its tools.

# PayPal keeps a key for 45 days on refunds, and 30 on payouts.
idempotency: { header: PayPal-Request-Id, kept: 30d }

pass_headers: [Accept, User-Agent, Prefer, PayPal-Auth-Assertion]

# It makes the call in another merchant's name.
account: call.headers['paypal-auth-assertion']

# The gateway answers this itself. Passing it on would hand the agent a real token.
token_path: /v1/oauth2/token

errors:
  beside: { name: "{code}", message: "{message}", debug_id: tillkeeper }

hosts: [api-m.paypal.com, api.paypal.com, api-m.sandbox.paypal.com, api.sandbox.paypal.com]
key_pattern: '\bA21AA[A-Za-z0-9_-]{40,}'

webhooks:
  # PayPal is asked whether it signed the event. `webhook_secret` holds the webhook's id.
  signature:
    ask_provider:
      path: /v1/notifications/verify-webhook-signature
      headers:
        auth_algo: PayPal-Auth-Algo
        cert_url: PayPal-Cert-Url
        transmission_id: PayPal-Transmission-Id
        transmission_sig: PayPal-Transmission-Sig
        transmission_time: PayPal-Transmission-Time
      secret: webhook_id
      event: webhook_event
      expect: { verification_status: [SUCCESS] }
  events:
    id: resource.id
    created: resource.create_time
    says:
      - { where: { resource_type: [refund], resource.status: [COMPLETED] }, then: confirmed }
      - { where: { resource_type: [refund], resource.status: [FAILED, CANCELLED] }, then: reversed }
