# yaml-language-server: $schema=../../config/schemas/policy.json
# The people, bookings and flights here are invented. `<<: *name` copies an entry, and a key beside it replaces that part.
version: 1

tests:
  # Booking. Two people fly AAA to BBB and back, at 100 USD each way.
  - &book
    name: a booking that keeps every rule is automatic
    now: 2030-03-10T12:00:00Z
    call: &book_call
      agent: airline-bot
      tool: book_reservation
      args: &book_args
        user_id: u-1
        origin: AAA
        destination: BBB
        flight_type: round_trip
        cabin: economy
        flights: &both_ways
          - &ask_out { flight_number: F1, date: "2030-03-20" }
          - &ask_back { flight_number: F2, date: "2030-03-25" }
        passengers: &two
          - &ann { first_name: Ann, last_name: Example, dob: "1980-01-01" }
          - &bob { first_name: Bob, last_name: Example, dob: "1981-02-02" }
        payment_methods: [{ payment_id: card-1, amount: 400 }]
        total_baggages: 2
        nonfree_baggages: 0
        insurance: "no"
    facts: &book_facts
      profile: &profile
        membership: regular
        reservations: [R1]
        payment_methods:
          card-1: { id: card-1, source: credit_card }
          card-2: { id: card-2, source: credit_card }
          gift-1: { id: gift-1, source: gift_card, amount: 60 }
          gift-2: { id: gift-2, source: gift_card, amount: 60 }
          gift-3: { id: gift-3, source: gift_card, amount: 60 }
          gift-4: { id: gift-4, source: gift_card, amount: 60 }
          cert-1: { id: cert-1, source: certificate, amount: 250 }
          cert-2: { id: cert-2, source: certificate, amount: 250 }
      legs:
        - &out
          <<: *ask_out
          origin: AAA
          destination: BBB
          status: available
          available_seats: { basic_economy: 9, economy: 9, business: 9 }
          prices: { basic_economy: 50, economy: 100, business: 300 }
        - &back { <<: [*ask_back, *out], origin: BBB, destination: AAA }
    expect: { effect: allow, amount: 400 USD }

  - <<: *book
    name: six passengers are too many
    call:
      <<: *book_call
      args:
        <<: *book_args
        passengers: [*ann, *bob, *ann, *bob, *ann, *bob]
        payment_methods: [{ payment_id: card-1, amount: 1200 }]
    expect: { effect: deny, rules: [five-passengers] }

  - <<: *book
    name: a passenger needs a date of birth
    call: { <<: *book_call, args: { <<: *book_args, passengers: [*ann, { first_name: Bob, last_name: Example }] } }
    expect: { code: invalid_request }

  - <<: *book
    name: a certificate, a credit card and three gift cards may share the price
    call:
      <<: *book_call
      args:
        <<: *book_args
        payment_methods:
          - { payment_id: cert-1, amount: 200 }
          - { payment_id: card-1, amount: 20 }
          - { payment_id: gift-1, amount: 60 }
          - { payment_id: gift-2, amount: 60 }
          - { payment_id: gift-3, amount: 60 }

  - <<: *book
    name: two certificates may not
    call:
      <<: *book_call
      args: { <<: *book_args, payment_methods: [{ payment_id: cert-1, amount: 200 }, { payment_id: cert-2, amount: 200 }] }
    expect: { effect: deny, rules: [few-payment-methods] }

  - <<: *book
    name: nor two credit cards
    call:
      <<: *book_call
      args: { <<: *book_args, payment_methods: [{ payment_id: card-1, amount: 200 }, { payment_id: card-2, amount: 200 }] }
    expect: { effect: deny, rules: [few-payment-methods] }

  - <<: *book
    name: nor four gift cards
    call:
      <<: *book_call
      args:
        <<: *book_args
        payment_methods:
          - { payment_id: card-1, amount: 200 }
          - { payment_id: gift-1, amount: 50 }
          - { payment_id: gift-2, amount: 50 }
          - { payment_id: gift-3, amount: 50 }
          - { payment_id: gift-4, amount: 50 }
    expect: { effect: deny, rules: [few-payment-methods] }

  - <<: *book
    name: a card that is not in the profile is refused
    call: { <<: *book_call, args: { <<: *book_args, payment_methods: [{ payment_id: card-9, amount: 400 }] } }
    expect: { effect: deny, rules: [own-payment-methods] }

  - <<: *book
    name: a certificate cannot pay more than it is worth
    call: { <<: *book_call, args: { <<: *book_args, payment_methods: [{ payment_id: cert-1, amount: 400 }] } }
    expect: { effect: deny, rules: [within-each-balance] }

  - <<: *book
    name: insurance is 30 USD a passenger, and an extra bag is 50 USD
    call:
      <<: *book_call
      args:
        <<: *book_args
        insurance: "yes"
        total_baggages: 3
        nonfree_baggages: 1
        payment_methods: [{ payment_id: card-1, amount: 510 }]
    expect: { effect: allow, amount: 510 USD }

  - <<: *book
    name: insurance is not given away
    call: { <<: *book_call, args: { <<: *book_args, insurance: "yes" } }
    expect: { effect: deny, rules: [pays-the-price] }

  - <<: *book
    name: nor is a bag beyond the allowance
    call: &six_bags { <<: *book_call, args: { <<: *book_args, total_baggages: 6 } }
    expect: { effect: deny, rules: [extra-bags-are-paid] }

  - <<: *book
    name: a gold member's allowance is larger
    call: *six_bags
    facts: { <<: *book_facts, profile: &gold { <<: *profile, membership: gold } }

  - <<: *book
    name: a free bag is not charged for
    call:
      <<: *book_call
      args: { <<: *book_args, nonfree_baggages: 1, payment_methods: [{ payment_id: card-1, amount: 450 }] }
    expect: { effect: deny, rules: [free-bags-are-free] }

  - <<: *book
    name: a delayed flight is not on sale
    facts:
      <<: *book_facts
      legs: [&late_out { <<: *out, status: delayed, available_seats: null, prices: null }, *back]
    expect: { effect: deny, rules: [flights-on-sale] }

  - <<: *book
    name: everybody needs a seat
    facts: { <<: *book_facts, legs: [{ <<: *out, available_seats: { economy: 1 } }, *back] }
    expect: { effect: deny, rules: [enough-seats] }

  - <<: *book
    name: a one-way booking that comes back goes to a person
    call: { <<: *book_call, args: { <<: *book_args, flight_type: one_way } }
    expect: { effect: hold, rules: [flights-match-the-trip] }

  - <<: *book
    name: so does a return before the way out
    call: { <<: *book_call, args: { <<: *book_args, flights: [*ask_out, { <<: *ask_back, date: "2030-03-15" }] } }
    facts: { <<: *book_facts, legs: [*out, { <<: *back, date: "2030-03-15" }] }
    expect: { effect: hold, rules: [dates-in-order] }

  - <<: *book
    name: and the same booking twice
    earlier: [{ call: *book_call, ago: 5m }]
    expect: { effect: hold }

  - <<: *book
    name: the same trip for other people is no repeat
    earlier:
      - { call: { <<: *book_call, args: { <<: *book_args, passengers: [*ann, { <<: *bob, first_name: Cy }] } }, ago: 5m }

  # Changing flights. The booking is the one above, made nine days ago at 90 USD each way.
  - &move
    name: the return may move to another day
    now: 2030-03-10T12:00:00Z
    call: &move_call
      agent: airline-bot
      tool: update_reservation_flights
      args: &move_args
        reservation_id: R1
        cabin: economy
        flights: [*ask_out, { <<: *ask_back, date: "2030-03-26" }]
        payment_id: gift-1 # enough for the 20 USD, as the way out keeps its price
    facts: &move_facts
      profile: *profile
      booking: &booking
        reservation_id: R1
        user_id: u-1
        created_at: "2030-03-01T12:00:00Z"
        origin: AAA
        destination: BBB
        flight_type: round_trip
        cabin: economy
        flights: [{ <<: *ask_out, price: 90 }, { <<: *ask_back, price: 90 }]
        passengers: *two
        payment_history: [{ payment_id: card-1, amount: 360 }]
        total_baggages: 2
        nonfree_baggages: 0
        insurance: "no"
      old_legs: [*out, *back]
      legs: [*out, &later { <<: *back, date: "2030-03-26" }]
    expect: { effect: allow }

  - <<: *move
    name: also after the way out was flown
    facts:
      <<: *move_facts
      old_legs: &half_flown [&flown_out { <<: *late_out, status: landed }, *back]
      legs: [*flown_out, *later]

  - <<: *move
    name: but not in basic economy
    call: { <<: *move_call, args: { <<: *move_args, cabin: basic_economy } }
    facts: { <<: *move_facts, booking: &basic { <<: *booking, cabin: basic_economy } }
    expect: { effect: deny, rules: [basic-economy-keeps-its-flights] }

  - <<: *move
    name: not even together with an upgrade
    facts: { <<: *move_facts, booking: *basic }
    expect: { effect: deny, rules: [basic-economy-keeps-its-flights] }

  - <<: *move
    name: the origin stays
    facts: { <<: *move_facts, legs: [*out, { <<: *later, destination: CCC }] }
    expect: { effect: deny, rules: [same-trip] }

  - <<: *move
    name: the destination stays
    facts: { <<: *move_facts, legs: [*out, { <<: *later, origin: CCC }] }
    expect: { effect: deny, rules: [same-trip] }

  - <<: *move
    name: the destination does not become a stop on the way
    call: &four_flights { <<: *move_call, args: { <<: *move_args, flights: [*ask_out, *ask_out, *ask_back, *ask_back] } }
    facts:
      <<: *move_facts
      legs: [*out, { <<: *out, origin: BBB, destination: CCC }, { <<: *back, origin: CCC, destination: BBB }, *back]
    expect: { effect: deny, rules: [same-trip] }

  - <<: *move
    name: a trip whose destination is its origin may land there twice
    call: *four_flights
    facts:
      <<: *move_facts
      booking: { <<: *booking, destination: AAA }
      legs: [*out, { <<: *out, origin: BBB, destination: AAA }, { <<: *back, origin: AAA, destination: BBB }, *back]

  - <<: *move
    name: a round trip stays one
    call: { <<: *move_call, args: { <<: *move_args, flights: [*ask_out] } }
    facts: { <<: *move_facts, legs: [*out] }
    expect: { effect: deny, rules: [same-trip] }

  - <<: *move
    name: replacing a flown flight goes to a person
    call: { <<: *move_call, args: { <<: *move_args, flights: [{ <<: *ask_out, date: "2030-03-21" }, *ask_back] } }
    facts: { <<: *move_facts, old_legs: *half_flown, legs: [{ <<: *out, date: "2030-03-21" }, *back] }
    expect: { effect: hold, rules: [flown-flights-stay] }

  - <<: *move
    name: a certificate cannot pay for a change
    call: { <<: *move_call, args: { <<: *move_args, payment_id: cert-1 } }
    expect: { effect: deny, rules: [own-card-for-a-change] }

  - <<: *move
    name: nor can somebody else's card
    call: { <<: *move_call, args: { <<: *move_args, payment_id: card-9 } }
    expect: { effect: deny, rules: [own-card-for-a-change] }

  - <<: *move
    name: a cancelled booking is not changed
    facts: { <<: *move_facts, booking: &cancelled { <<: *booking, status: cancelled } }
    expect: { effect: deny, rules: [booking-is-live] }

  # Changing the cabin.
  - &upgrade
    <<: *move
    name: basic economy may upgrade on the same flights
    call: { <<: *move_call, args: &upgrade_args { reservation_id: R1, cabin: business, flights: *both_ways, payment_id: card-1 } }
    facts: &upgrade_facts { <<: *move_facts, booking: *basic, legs: [*out, *back] }

  - <<: *upgrade
    name: a gift card must cover the difference
    call: { <<: *move_call, args: { <<: *upgrade_args, payment_id: gift-1 } }
    expect: { effect: deny, rules: [gift-card-covers-the-change] }

  - <<: *upgrade
    name: there is no upgrade after a flight was flown
    facts: { <<: *upgrade_facts, old_legs: *half_flown, legs: *half_flown }
    expect: { effect: deny, rules: [same-cabin-once-flown] }

  - <<: *upgrade
    name: a person prices the upgrade of a delayed flight
    facts: { <<: *upgrade_facts, old_legs: [*late_out, *back], legs: [*late_out, *back] }
    expect: { effect: hold, rules: [new-cabin-has-a-price] }

  # Changing bags and passengers.
  - &bags
    name: a paid bag may be added
    call: &bags_call
      agent: airline-bot
      tool: update_reservation_baggages
      args: &bags_args { reservation_id: R1, total_baggages: 3, nonfree_baggages: 1, payment_id: gift-1 }
    facts: { profile: *profile, booking: *booking }
    expect: { effect: allow }

  - <<: *bags
    name: a bag that was paid for before an upgrade may stay paid for
    facts: { profile: *profile, booking: { <<: *booking, cabin: business, nonfree_baggages: 1 } }

  - <<: *bags
    name: an added bag beyond the allowance is not free
    call: { <<: *bags_call, args: { <<: *bags_args, nonfree_baggages: 0 } }
    expect: { effect: deny, rules: [extra-bags-are-paid] }

  - <<: *bags
    name: no bag is removed
    call: { <<: *bags_call, args: { <<: *bags_args, total_baggages: 1, nonfree_baggages: 0 } }
    expect: { effect: deny, rules: [bags-are-only-added] }

  - <<: *bags
    name: insurance cannot be added later
    call: { <<: *bags_call, args: { <<: *bags_args, insurance: "yes" } }
    expect: { code: invalid_request }

  - name: a passenger may be replaced
    call: &names_call
      agent: airline-bot
      tool: update_reservation_passengers
      args: { reservation_id: R1, passengers: [*ann, { <<: *bob, first_name: Cy }] }
    facts: { booking: *booking }
    expect: { effect: allow }

  - name: but not dropped
    call: { <<: *names_call, args: { reservation_id: R1, passengers: [*ann] } }
    facts: { booking: *booking }
    expect: { effect: deny, rules: [same-number-of-passengers] }

  # Cancelling.
  - &cancel
    name: a booking may be cancelled for 24 hours
    now: 2030-03-02T12:00:00Z
    call: { agent: airline-bot, tool: cancel_reservation, args: { reservation_id: R1 } }
    facts: &cancel_facts { booking: *booking, old_legs: [*out, *back] }
    expect: { effect: allow, amount: 360 USD }

  - &late
    <<: *cancel
    name: and not a second longer
    now: 2030-03-02T12:00:01Z
    expect: { effect: deny, rules: [not-refundable] }

  - <<: *late
    name: unless it is in business class
    facts: { <<: *cancel_facts, booking: &business { <<: *booking, cabin: business } }
    expect: { effect: allow }

  - <<: *late
    name: or the airline cancelled a flight
    facts: { <<: *cancel_facts, old_legs: &called_off [{ <<: *late_out, status: cancelled }, *back] }
    expect: { effect: allow }

  - <<: *late
    name: a delay is not enough
    facts: { <<: *cancel_facts, old_legs: [*late_out, *back] }

  - <<: *late
    name: with insurance a person checks the reason
    facts: { <<: *cancel_facts, booking: &insured { <<: *booking, insurance: "yes" } }
    expect: { effect: hold, rules: [insured-reason] }

  - <<: *late
    name: nothing is cancelled once a flight is in the air
    facts: { booking: *business, old_legs: [{ <<: *late_out, status: flying }, *back] }
    expect: { effect: deny, rules: [nothing-flown] }

  - <<: *cancel
    name: a booking that was cancelled and refunded is not cancelled again
    facts:
      <<: *cancel_facts
      booking: { <<: *cancelled, payment_history: [{ payment_id: card-1, amount: 360 }, { payment_id: card-1, amount: -360 }] }
    expect: { effect: deny, rules: [booking-is-live] }

  # Certificates.
  - &gesture
    name: 100 USD a passenger for a cancelled flight goes to a person
    call: &gesture_call { agent: airline-bot, tool: send_certificate, args: { user_id: u-1, amount: 200 } }
    facts: &gesture_facts { profile: *gold, bookings: [*booking], all_legs: *called_off }
    expect: { effect: hold, rules: [customer-asked], amount: 200 USD }

  - <<: *gesture
    name: a regular member qualifies with insurance
    facts: { <<: *gesture_facts, profile: *profile, bookings: [*insured] }

  - <<: *gesture
    name: or in business class
    facts: { <<: *gesture_facts, profile: *profile, bookings: [*business] }

  - <<: *gesture
    name: and not otherwise
    facts: { <<: *gesture_facts, profile: *profile }
    expect: { effect: deny, rules: [customer-qualifies] }

  - &groundless
    <<: *gesture
    name: another amount is denied
    call: { <<: *gesture_call, args: { user_id: u-1, amount: 300 } }
    expect: { effect: deny, rules: [grounds-and-amount] }

  - <<: *groundless
    name: so is a certificate when nothing went wrong
    call: *gesture_call
    facts: { <<: *gesture_facts, all_legs: [*out, *back] }

  - <<: *groundless
    name: insurance on one booking does not cover another
    call: *gesture_call
    facts:
      profile: { <<: *profile, reservations: [R1, R2] }
      bookings: [*booking, { <<: *insured, flights: [*ask_back] }]
      all_legs: [{ <<: *late_out, status: cancelled }, *back, *back]

  - &delay
    <<: *groundless
    name: a delay alone earns nothing
    call: { <<: *gesture_call, args: { user_id: u-1, amount: 100 } }
    facts: &delay_facts { <<: *gesture_facts, all_legs: [*late_out, *back] }

  - <<: *delay
    name: it may earn 50 USD a passenger once the booking is cancelled
    facts: { <<: *delay_facts, bookings: [*cancelled] }
    expect: { effect: hold, rules: [customer-asked] }

  - <<: *delay
    name: or changed
    facts:
      <<: *gesture_facts
      bookings: [{ <<: *booking, payment_history: [{ payment_id: card-1, amount: 360 }, { payment_id: card-1, amount: 20 }] }]
      all_legs: [*out, *back]
    expect: { effect: hold, rules: [customer-asked] }

  - name: look-ups are free
    call: { agent: airline-bot, tool: get_user_details, args: { user_id: u-1 } }
    expect: { effect: allow }
