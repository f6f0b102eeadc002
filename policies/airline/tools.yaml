# yaml-language-server: $schema=../../config/schemas/policy.json
# The airline's API: six writes, three look-ups, and what the gateway reads before it judges a write.
# The rules are in the other files. All money is in whole dollars.
version: 1

vars:
  cabin: { type: string, enum: [basic_economy, economy, business] }
  bags: { type: integer, minimum: 0 }
  flights:
    type: array
    minItems: 1
    maxItems: 20
    items:
      type: object
      required: [flight_number, date]
      properties: { flight_number: { type: string }, date: { type: string } }
      additionalProperties: true # agents often copy in a price or an airport, which neither policy nor airline reads
  # Every passenger needs both names and a date of birth.
  passengers:
    type: array
    minItems: 1
    items:
      type: object
      required: [first_name, last_name, dob]
      properties:
        first_name: { type: string, minLength: 1 }
        last_name: { type: string, minLength: 1 }
        dob: { type: string, pattern: '^\d{4}-\d{2}-\d{2}$' }

# An argument that is not declared is refused. So a booking has one cabin and one list of flights for
# everybody, and no change can add insurance.
tools:
  book_reservation:
    description: Book a trip.
    upstream: airline
    route: POST /reservations
    args:
      required:
        [user_id, origin, destination, flight_type, cabin, flights, passengers, payment_methods,
         total_baggages, nonfree_baggages, insurance]
      properties:
        user_id: { type: string }
        origin: { type: string }
        destination: { type: string }
        flight_type: { type: string, enum: [one_way, round_trip] }
        cabin: ${cabin}
        flights: ${flights}
        passengers: ${passengers}
        payment_methods:
          type: array
          maxItems: 20
          items:
            type: object
            required: [payment_id, amount]
            properties: { payment_id: { type: string }, amount: { type: integer, minimum: 0 } }
        total_baggages: ${bags}
        nonfree_baggages: ${bags}
        insurance: { type: string, enum: ["yes", "no"] }
    subject: args.user_id
    customer: args.user_id
    amount: { value: "args.payment_methods.map(p, p.amount)", currency: USD, unit: major }

  update_reservation_flights:
    description: Change a booking's flights or its cabin. List every flight, those that stay too.
    upstream: airline
    route: POST /reservations/{reservation_id}/flights
    action: change
    args:
      required: [cabin, flights, payment_id]
      properties:
        cabin: ${cabin}
        flights: ${flights}
        payment_id: { type: string }
    subject: facts.booking.reservation_id
    customer: facts.booking.user_id
    # What is charged or refunded. changes.yaml works it out.
    amount: &difference
      { value: "values.charge < 0 ? -values.charge : values.charge", currency: USD, unit: major, may_be_zero: true }

  update_reservation_baggages:
    description: Set how many checked bags a booking has, and how many of them are paid for.
    upstream: airline
    route: POST /reservations/{reservation_id}/baggages
    action: change
    args:
      required: [total_baggages, nonfree_baggages, payment_id]
      properties:
        total_baggages: ${bags}
        nonfree_baggages: ${bags}
        payment_id: { type: string }
    subject: facts.booking.reservation_id
    customer: facts.booking.user_id
    amount: *difference

  update_reservation_passengers:
    description: Replace a booking's passengers.
    upstream: airline
    route: POST /reservations/{reservation_id}/passengers
    action: change
    args:
      required: [passengers]
      properties:
        passengers: ${passengers}
    subject: facts.booking.reservation_id
    customer: facts.booking.user_id

  # It takes no payment method, so the refund can only go back the way it came.
  cancel_reservation:
    description: Cancel a booking, and refund all that was paid for it.
    upstream: airline
    route: POST /reservations/{reservation_id}/cancel
    subject: facts.booking.reservation_id
    customer: facts.booking.user_id
    amount: { value: "sum(facts.booking.payment_history.map(p, p.amount))", currency: USD, unit: major, may_be_zero: true }

  send_certificate:
    description: Give a customer a travel certificate as compensation.
    upstream: airline
    route: POST /users/{user_id}/certificates
    args:
      required: [amount]
      properties: { amount: { type: integer } }
    subject: args.user_id
    customer: args.user_id
    amount: { value: args.amount, currency: USD, unit: major }

  get_reservation_details: { upstream: airline, route: "GET /reservations/{reservation_id}", action: read }
  get_user_details: { upstream: airline, route: "GET /users/{user_id}", action: read }
  get_flight_status: { upstream: airline, route: "GET /flights/{flight_number}/{date}", action: read }

facts:
  booking:
    for: [change, cancel_reservation]
    http: { upstream: airline, path: "/reservations/{args.reservation_id}" }
    keep:
      [reservation_id, user_id, status, created_at, origin, destination, flight_type, cabin, flights, passengers,
       payment_history, total_baggages, nonfree_baggages, insurance]
    reason: There is no such booking.

  profile:
    for: [book_reservation, update_reservation_flights, update_reservation_baggages, send_certificate]
    http: { upstream: airline, path: "/users/{call.customer}" }
    keep: [membership, payment_methods, reservations]
    reason: There is no such user.

  # The flights that the booking has now.
  old_legs:
    for: [update_reservation_flights, cancel_reservation]
    each: facts.booking.flights
    http: &flight { upstream: airline, path: "/flights/{item.flight_number}/{item.date}" }
    keep: [flight_number, date, status]

  # The flights that the call asks for.
  legs:
    for: [book_reservation, update_reservation_flights]
    each: args.flights
    http: *flight
    keep: [flight_number, date, status, origin, destination, available_seats, prices]
    reason: There is no such flight on that date.

  # A certificate names no booking, so all of the customer's are read, and then all of their flights.
  bookings:
    for: send_certificate
    each: facts.profile.reservations
    http: { upstream: airline, path: "/reservations/{item}" }
    keep: [status, cabin, insurance, flights, passengers, payment_history]

  all_legs:
    for: send_certificate
    each: facts.bookings.map(b, b.flights).flatten()
    http: *flight
    keep: [flight_number, date, status]

rules:
  - { name: reads, for: read, effect: allow }
