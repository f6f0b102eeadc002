# yaml-language-server: $schema=../../config/schemas/policy.json
# Seven gates before money moves, and four tiers:
#
#   automatic   up to 100 USD     nobody is asked; for a VIP in business hours, up to 250 USD
#   review      up to 1,000 USD   one support lead (to 500 USD), or one person from finance
#   escalated   up to 5,000 USD   two people from finance
#   blocked     above that        nobody is asked
#
# Deny beats hold beats allow, and order never matters. Entries name the action `refund`, so they cover
# every route that can refund. company.yaml has the variables, lists, rates and calendar.
version: 1

rules:
  # Gate 1, identity. `user` is the verified JWT of the customer who is signed in.
  - name: own-orders-only
    for: [refund, read]
    when: user == null || user.sub != call.customer
    effect: deny
    exclusive: true # no other rule's reason, and no amount, gives the order away
    labels: { gate: identity, tier: blocked }
    reason: There is no such order. # the same words as for one that does not exist
    note: Nobody is signed in, or the order is another customer's.

  - { name: reads, for: read, effect: allow }

  - name: blocked-customers
    for: refund
    when: call.customer in lists.blocked
    effect: deny
    labels: { gate: identity, tier: blocked }
    reason: This order cannot be refunded here.
    note: The customer is on the block list.

  # Gate 2, order. The fact itself is in tools.yaml.
  - name: no-open-dispute
    for: refund
    when: values.disputed
    effect: deny
    labels: { gate: order, tier: blocked }
    reason: This order cannot be refunded here.
    note: It is disputed, so a refund could pay the customer twice.

  # Gate 3, eligibility. Ages run to when the customer asked, so that a slow approval costs them nothing.
  - name: within-90-days
    for: refund
    when: call.created_at - values.paid_at > duration('90d')
    effect: deny
    labels: { gate: eligibility, tier: blocked }
    reason: The order is more than 90 days old.
    answer: This order is too old for us to refund.

  - name: small-refunds
    for: refund
    when: values.reason != 'other' && call.created_at - values.paid_at <= duration('30d')
    up_to: ${auto_cap} # a currency with no rate counts as above
    effect: allow
    labels: { gate: eligibility, tier: automatic }

  # Only while someone is at work who could notice a run of them.
  - name: vip-refunds
    for: refund
    when: call.customer in lists.vip && calendar.open
    up_to: ${vip_cap}
    effect: allow
    labels: { gate: eligibility, tier: automatic }

  # Gate 4, amounts. See `limits` too. The same refund twice in a day is refused without any entry.
  - name: within-what-was-paid
    for: refund
    when: amount.minor > values.refundable_minor
    effect: deny
    labels: { gate: amounts, tier: blocked }
    reason: That is more than is left to refund.

  # Gate 5, risk. The agent is told only that there is a review.
  - name: high-risk
    for: refund
    when: values.risk_score != null && values.risk_score >= 70
    effect: hold
    approvers: { roles: [risk] }
    expires: ${review_time}
    labels: { gate: risk, tier: escalated }
    reason: This refund needs a person's approval.
    note: The fraud service scores this customer 70 or more.

  - name: risk-unknown
    for: refund
    when: values.risk_score == null
    effect: hold
    approvers: { roles: [risk] }
    expires: ${review_time}
    labels: { gate: risk, tier: review }
    reason: This refund needs a person's approval.
    note: The fraud service is down, or has no score for this customer.

  # A shadow rule is recorded and not enforced. `tillkeeper policy shadow` says what it would have done.
  - name: medium-risk
    for: refund
    when: values.risk_score != null && values.risk_score >= 50
    effect: hold
    approvers: { roles: [risk] }
    shadow: true

  # Gate 6, approval. Each hold that matches adds a requirement. Silence expires a call; it never pays.
  - name: review
    for: refund
    otherwise: true # whatever no rule allows
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: ${review_time}
    labels: { gate: approval, tier: review }
    reason: This refund needs a person's approval.

  - name: two-from-finance
    for: refund
    over: 1000 USD
    effect: hold
    approvers: { roles: [finance], quorum: 2 }
    expires: ${review_time}
    labels: { gate: approval, tier: escalated }
    reason: A refund of this size needs two people from finance.

  - name: too-large
    for: refund
    over: 5000 USD
    effect: deny
    labels: { gate: approval, tier: blocked }
    reason: A refund of this size or currency must be made by a person.

  # Gate 7, execution, needs no entry. Just before an approved refund is sent, its facts are read and these
  # rules are applied again, so a dispute that opened during the wait stops it. Refunds on one order run one
  # at a time, and `tillkeeper freeze` stops them all.

authority:
  - { role: support-lead, for: refund, up_to: 500 USD }
  - { role: finance, for: refund, up_to: 5000 USD }
  - { role: risk, for: refund, up_to: 5000 USD }

limits:
  # An order that names no customer counts as a customer of its own.
  - name: customer-month
    for: refund
    per: ["call.customer != null ? call.customer : call.subject"]
    window: 30d
    total: 300 USD
    count: 3
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: ${review_time}
    labels: { gate: amounts, tier: review }
    reason: This refund needs a person's approval.

  # Without this, a patient customer could have the month's allowance twelve times a year with nobody asked.
  - name: customer-year
    for: refund
    per: ["call.customer != null ? call.customer : call.subject"]
    window: 365d
    total: 500 USD
    effect: hold
    approvers: { roles: [support-lead, finance] }
    expires: ${review_time}
    labels: { gate: amounts, tier: review }
    reason: This refund needs a person's approval.

  # One budget for all currencies, from midnight to midnight in New York.
  - name: company-day
    for: refund
    window: day
    total: ${daily_budget}
    effect: deny
    labels: { gate: amounts, tier: blocked }
    reason: Today's budget for refunds is spent.

  - name: company-month
    for: refund
    window: month
    total: ${monthly_budget}
    effect: deny
    labels: { gate: amounts, tier: blocked }
    reason: This month's budget for refunds is spent.

# What the customer may be told. It comes from the call's record, not from what the agent meant to do.
answers:
  - for: refund
    pending_approval: We are reviewing your refund of {amount}.
    succeeded: We have issued your refund of {amount}.
    duplicate: We have already issued your refund of {amount}.
    denied: We cannot make this refund here. Our support team can help.
    rejected: We have reviewed your request, and cannot make this refund.
    expired: We could not review your refund in time. Please contact us again.
    outcome_unknown: We are checking on your refund with our payment provider.
