# yaml-language-server: $schema=../../config/schemas/policy.json
# Compensation. A certificate is never automatic: it is due only to a customer who complained and asked for
# it, which no record shows. One that the records rule out is denied, and a person decides the rest.
version: 1

vars:
  # For each passenger.
  for_a_cancellation: 100
  for_a_delay: 50

extend:
  - for: send_certificate
    values:
      # Silver and gold members qualify with any booking; others with one that is insured or in business class.
      qualifying: >-
        facts.bookings.filter(b,
        facts.profile.membership in ['silver', 'gold'] || b.insurance == 'yes' || b.cabin == 'business')
      cancelled_flights: facts.all_legs.filter(leg, leg.status == 'cancelled').map(leg, [leg.flight_number, leg.date])
      delayed_flights: facts.all_legs.filter(leg, leg.status == 'delayed').map(leg, [leg.flight_number, leg.date])
      due_for_a_cancellation: >-
        values.qualifying.exists(b, args.amount == vars.for_a_cancellation * size(b.passengers) &&
        b.flights.exists(f, [f.flight_number, f.date] in values.cancelled_flights))
      # A delay counts only after the booking was cancelled or changed. A change shows as a further payment,
      # and may have taken the late flight out of the booking.
      due_for_a_delay: >-
        values.qualifying.exists(b, args.amount == vars.for_a_delay * size(b.passengers) && (
        b.status == 'cancelled'
        ? b.flights.exists(f, [f.flight_number, f.date] in values.delayed_flights)
        : size(b.payment_history) > 1))

rules:
  - name: customer-qualifies
    for: send_certificate
    when: size(values.qualifying) == 0
    effect: deny
    reason: Compensation needs a booking, and silver or gold membership, insurance or business class.

  - name: grounds-and-amount
    for: send_certificate
    when: size(values.qualifying) > 0 && !values.due_for_a_cancellation && !values.due_for_a_delay
    effect: deny
    reason: >-
      A certificate is 100 USD a passenger for a cancelled flight, or 50 USD a passenger for a delayed one
      once its booking has been changed or cancelled. No booking fits this amount.

  - name: customer-asked
    for: send_certificate
    effect: hold
    approvers: { roles: [supervisor] }
    reason: A person must confirm that the customer asked for compensation.
    note: Approve only if the customer asked. For a delay, check that the changed booking had the late flight.
