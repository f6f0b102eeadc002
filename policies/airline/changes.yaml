# yaml-language-server: $schema=../../config/schemas/policy.json
# Changing a booking's flights, cabin, bags or passengers. See trips.yaml too.
version: 1

extend:
  - for: update_reservation_flights
    values:
      new_cabin: args.cabin != facts.booking.cabin
      added: >-
        facts.legs.filter(leg,
        !facts.old_legs.exists(old, old.flight_number == leg.flight_number && old.date == leg.date))
      dropped: >-
        facts.old_legs.filter(old,
        !facts.legs.exists(leg, old.flight_number == leg.flight_number && old.date == leg.date))
      new_flights: size(values.added) > 0 || size(facts.legs) != size(facts.old_legs) || size(values.dropped) > 0
      # A flight that stays, in the same cabin, keeps its old price. The others are bought at today's.
      bought: "(values.new_cabin ? facts.legs : values.added).filter(leg, leg.status == 'available')"
      given_back: >-
        facts.booking.flights.filter(f, values.new_cabin ||
        values.dropped.exists(old, old.flight_number == f.flight_number && old.date == f.date))
      charge: >-
        (sum(values.bought.map(leg, leg.prices[args.cabin])) - sum(values.given_back.map(f, f.price))) *
        size(facts.booking.passengers)

  - for: update_reservation_baggages
    values:
      bags_paid_before: facts.booking.nonfree_baggages
      charge: >-
        args.nonfree_baggages > values.bags_paid_before
        ? vars.bag_price * (args.nonfree_baggages - values.bags_paid_before) : 0

  - for: [update_reservation_flights, update_reservation_baggages]
    values:
      method: "args.payment_id in facts.profile.payment_methods ? facts.profile.payment_methods[args.payment_id] : null"

rules:
  - { name: changes, for: change, effect: allow }

  - name: booking-is-live
    for: [change, cancel_reservation]
    when: facts.booking.status == 'cancelled'
    effect: deny
    reason: This booking has been cancelled.

  # Basic economy may move to another cabin, but only on the same flights.
  - name: basic-economy-keeps-its-flights
    for: update_reservation_flights
    when: facts.booking.cabin == 'basic_economy' && values.new_flights
    effect: deny
    reason: The flights of a basic economy booking cannot be changed.

  - name: same-trip
    for: update_reservation_flights
    when: values.new_flights && !values.makes_the_trip
    effect: deny
    reason: A change must keep the origin, the destination and the type of trip.

  - name: same-cabin-once-flown
    for: update_reservation_flights
    when: values.new_cabin && facts.old_legs.exists(leg, leg.status in vars.flown)
    effect: deny
    reason: The cabin cannot be changed once a flight has been flown.

  # The written policy is silent on this, but the airline would refund a flight that was taken.
  - name: flown-flights-stay
    for: update_reservation_flights
    when: values.dropped.exists(leg, leg.status in vars.flown)
    effect: hold
    approvers: { roles: [supervisor] }
    reason: This takes a flight out of the booking that has been flown.

  # The customer pays or gets back the difference, and only a flight that is on sale has a price.
  - name: new-cabin-has-a-price
    for: update_reservation_flights
    when: values.new_cabin && values.bought != facts.legs
    effect: hold
    approvers: { roles: [supervisor] }
    reason: One of these flights has no price for the new cabin.

  - name: own-card-for-a-change
    for: [update_reservation_flights, update_reservation_baggages]
    when: values.method == null || !(values.method.source in ['credit_card', 'gift_card'])
    effect: deny
    reason: A change needs a credit card or a gift card from the customer's profile.

  - name: gift-card-covers-the-change
    for: [update_reservation_flights, update_reservation_baggages]
    when: values.method != null && values.method.source == 'gift_card' && values.charge > values.method.amount
    effect: deny
    reason: The gift card is worth less than this change costs.

  - name: bags-are-only-added
    for: update_reservation_baggages
    when: args.total_baggages < facts.booking.total_baggages
    effect: deny
    reason: Checked bags can be added, but not removed.

  # Not even a person may do this, so it is no hold.
  - name: same-number-of-passengers
    for: update_reservation_passengers
    when: size(args.passengers) != size(facts.booking.passengers)
    effect: deny
    reason: The number of passengers cannot be changed.

# A change says what the booking should be, so making it twice costs nothing more.
repeats:
  - { for: [update_reservation_flights, update_reservation_baggages], effect: allow }
