# yaml-language-server: $schema=../../config/schemas/policy.json
# Booking a trip. See trips.yaml too.
version: 1

vars:
  insurance_price: 30 # for each passenger
  most_of_each: { certificate: 1, credit_card: 1, gift_card: 3 }

extend:
  - for: book_reservation
    values:
      added: facts.legs
      bought: facts.legs.filter(leg, leg.status == 'available')
      bags_paid_before: "0"
      fare: sum(values.bought.map(leg, leg.prices[args.cabin]))
      price: >-
        (values.fare + (args.insurance == 'yes' ? vars.insurance_price : 0)) * size(args.passengers) +
        vars.bag_price * args.nonfree_baggages
      # The profile's own record of each method that the call names.
      methods: >-
        args.payment_methods.filter(p, p.payment_id in facts.profile.payment_methods)
        .map(p, facts.profile.payment_methods[p.payment_id])

rules:
  - { name: bookings, for: book_reservation, effect: allow }

  - name: five-passengers
    for: book_reservation
    when: size(args.passengers) > 5
    effect: deny
    reason: A booking takes at most five passengers.

  # The customer states an origin, a destination and a type of trip. Later changes are measured against them.
  - name: flights-match-the-trip
    for: book_reservation
    when: "!values.makes_the_trip"
    effect: hold
    approvers: { roles: [supervisor] }
    reason: These flights do not make up the trip that the booking names.

  - name: own-payment-methods
    for: book_reservation
    when: size(values.methods) < size(args.payment_methods)
    effect: deny
    reason: Every payment method must already be in the customer's profile.

  - name: few-payment-methods
    for: book_reservation
    when: vars.most_of_each.exists(kind, size(values.methods.filter(m, m.source == kind)) > vars.most_of_each[kind])
    effect: deny
    reason: A booking takes at most one certificate, one credit card and three gift cards.

  # Summed, since a call may name one gift card twice.
  - name: within-each-balance
    for: book_reservation
    when: >-
      values.methods.exists(m, m.source != 'credit_card' &&
      sum(args.payment_methods.filter(p, p.payment_id == m.id).map(p, p.amount)) > m.amount)
    effect: deny
    reason: A gift card or certificate is worth less than it is to pay.

  - name: pays-the-price
    for: book_reservation
    when: values.bought == facts.legs && sum(args.payment_methods.map(p, p.amount)) != values.price
    effect: deny
    reason: The payments must add up to the fares, the insurance and the paid bags.

# By default two bookings of one customer at one price would be duplicates, though they may be for different people.
repeats:
  - for: book_reservation
    by: [call.subject, args.flights, args.passengers, args.cabin, args.payment_methods]
    effect: hold
    approvers: { roles: [supervisor] }
