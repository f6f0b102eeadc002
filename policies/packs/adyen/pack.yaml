# How Adyen's API behaves. `policy.yaml` beside this file has its tools.

# Adyen has documented 7 days and longer. The shortest is assumed.
idempotency: { header: Idempotency-Key, kept: 7d }

pass_headers: [Accept, User-Agent, Adyen-Library-Name, Adyen-Library-Version]

# Where Adyen differs from ISO 4217.
decimals: { CLP: 2, ISK: 2, CVE: 0, IDR: 0 }

errors:
  beside: { status: "{status}", errorCode: "{code}", message: "{message}", errorType: validation }

hosts: [adyen.com, adyenpayments.com]
key_pattern: '\bAQE[A-Za-z0-9+/=]{60,}-'

# A refund's reply only ever says "received". Its result comes here.
webhooks:
  items: notificationItems
  signature:
    fields_hmac:
      within: NotificationRequestItem
      field: additionalData.hmacSignature
      over: [pspReference, originalReference, merchantAccountCode, merchantReference, amount.value, amount.currency, eventCode, success]
  events:
    id: pspReference
    subject: originalReference
    amount: amount.value
    currency: amount.currency
    says:
      - { where: { eventCode: [REFUND, CANCEL_OR_REFUND, CANCELLATION], success: ["true"] }, then: confirmed }
      - { where: { eventCode: [REFUND, CANCEL_OR_REFUND, CANCELLATION], success: ["false"] }, then: reversed }
      - { where: { eventCode: [REFUND_FAILED, REFUNDED_REVERSED], success: ["true"] }, then: reversed }
      - { where: { eventCode: [CHARGEBACK, NOTIFICATION_OF_CHARGEBACK] }, then: disputed }
