# yaml-language-server: $schema=../../config/schemas/policy.json
# What a new booking and a change have in common: the route, the seats and the bags.
version: 1

vars:
  bag_price: 50
  # For each passenger, by the membership of whoever booked.
  free_bags:
    regular: { basic_economy: 0, economy: 1, business: 2 }
    silver: { basic_economy: 1, economy: 2, business: 3 }
    gold: { basic_economy: 2, economy: 3, business: 4 }

extend:
  # `trip` has the origin, destination, type, cabin and passengers: as asked for, or as booked.
  - { for: book_reservation, values: { trip: args } }
  - { for: change, values: { trip: facts.booking } }

  - for: [book_reservation, update_reservation_flights]
    values:
      # Each flight leaves from where the last one landed, and the first from the origin.
      connected: >-
        facts.legs.map(leg, leg.origin) ==
        [values.trip.origin] + facts.legs.slice(0, size(facts.legs) - 1).map(leg, leg.destination)
      ends_at: facts.legs[size(facts.legs) - 1].destination
      # To land there twice is to pass through on the way somewhere else, unless it is the origin too.
      visits_destination: >-
        facts.legs.exists_one(leg, leg.destination == values.trip.destination) ||
        values.trip.destination == values.trip.origin
      makes_the_trip: >-
        values.connected && values.visits_destination &&
        values.ends_at == (values.trip.flight_type == 'round_trip' ? values.trip.origin : values.trip.destination)

  - for: [book_reservation, update_reservation_baggages]
    values:
      allowance: vars.free_bags[facts.profile.membership][values.trip.cabin] * size(values.trip.passengers)
      extra_bags: "args.total_baggages > values.allowance ? args.total_baggages - values.allowance : 0"

rules:
  # Only a flight that is `available` is on sale. One that is late, on time or in the air is not.
  - name: flights-on-sale
    for: [book_reservation, update_reservation_flights]
    when: values.added.exists(leg, leg.status != 'available')
    effect: deny
    reason: One of these flights cannot be booked.

  - name: enough-seats
    for: [book_reservation, update_reservation_flights]
    when: values.bought.exists(leg, leg.available_seats[args.cabin] < size(values.trip.passengers))
    effect: deny
    reason: One of these flights has too few seats in that cabin.

  # No written rule forbids this, but nobody can fly it.
  - name: dates-in-order
    for: [book_reservation, update_reservation_flights]
    when: facts.legs.map(leg, leg.date) != facts.legs.map(leg, leg.date).sort()
    effect: hold
    approvers: { roles: [supervisor] }
    reason: A flight is dated before the one that leads to it.

  # Each bag beyond the allowance is paid for.
  - name: extra-bags-are-paid
    for: [book_reservation, update_reservation_baggages]
    when: args.nonfree_baggages < values.extra_bags
    effect: deny
    reason: Every bag beyond the free allowance must be paid for.

  # A bag that was paid for before an upgrade may stay so.
  - name: free-bags-are-free
    for: [book_reservation, update_reservation_baggages]
    when: args.nonfree_baggages > values.extra_bags && args.nonfree_baggages > values.bags_paid_before
    effect: deny
    reason: That charges for a bag that is within the free allowance.
