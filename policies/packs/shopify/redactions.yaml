version: 1

redact:
  # A gift card's code is money.
  - { for: "*", fields: [giftCardCode] }
  # Tokens, and links that need no login. `may_select` keeps these from being asked for, except by an agent that is only observed.
  - for: "*"
    fields: [accessToken, analyticsToken, cartToken, checkoutToken, multipassIdentifier, receiptJson, token]
  - for: "*"
    fields: [abandonedCheckoutUrl, accountActivationUrl, additionalPaymentCollectionUrl, invoiceUrl, marketingUnsubscribeUrl, statusPageUrl, unsubscribeUrl, updatePaymentMethodUrl]
  # Shopify's ids end in 13 digits or more, and one in ten of those passes for a card number. So do barcodes and tracking numbers.
  - for: "*"
    not_cards:
      - id
      - legacyResourceId
      - orderId
      - parentId
      - customerId
      - returnId
      - lineItemId
      - locationId
      - dutyId
      - tipLineId
      - variantId
      - returnLineItemId
      - fulfillmentLineItemId
      - returnReasonDefinitionId
      - reverseFulfillmentOrderLineItemId
      - sku
      - barcode
      - number
      - url
