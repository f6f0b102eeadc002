# yaml-language-server: $schema=../../config/schemas/policy.json
# Cancelling a booking.
version: 1

vars:
  flown: [flying, landed] # a flight that is late or on time has not left yet

extend:
  - for: cancel_reservation
    values:
      # Any one of these is enough: booked within a day, cancelled by the airline, or business class.
      refundable: >-
        call.created_at - timestamp(facts.booking.created_at) <= duration('24h') ||
        facts.old_legs.exists(leg, leg.status == 'cancelled') ||
        facts.booking.cabin == 'business'

rules:
  - name: nothing-flown
    for: cancel_reservation
    when: facts.old_legs.exists(leg, leg.status in vars.flown)
    effect: deny
    reason: Part of this trip has been flown. Transfer the customer to a person.

  - { name: refundable, for: cancel_reservation, when: values.refundable, effect: allow }

  # Insurance covers health and weather. The reason is in the conversation, and in no record.
  - name: insured-reason
    for: cancel_reservation
    when: "!values.refundable && facts.booking.insurance == 'yes'"
    effect: hold
    approvers: { roles: [supervisor] }
    reason: A person must confirm that the insurance covers the reason.
    note: Approve only if the customer cancels for health or weather.

  - name: not-refundable
    for: cancel_reservation
    when: "!values.refundable && facts.booking.insurance != 'yes'"
    effect: deny
    reason: This booking is over 24 hours old, uninsured and not in business class, and none of its flights is cancelled.
