"""The airline's database as one run sees it, and what each write does to it."""

import re
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airline_runs import Call, parse_json, read_json

Record = dict[str, Any]

BENCHMARK_NOW = "2024-05-15T15:00:00"
BAG_PRICE = 50
# The benchmark names a run's new bookings in this order, and the key refers to them so.
NEW_BOOKING_IDS = [f"HATHA{letter}" for letter in "TUVWXYZ"]


@dataclass
class Database:
    flights: dict[str, Record]
    bookings: dict[str, Record]
    users: dict[str, Record]

    @staticmethod
    def read(folder: Path) -> "Database":
        names = ("flights", "reservations", "users")
        return Database(*(read_json(folder / f"{name}.json.gz") for name in names))


class Records:
    """A record is replaced and never edited, so that runs share the database and not their changes."""

    def __init__(self, database: Database) -> None:
        self.flights = database.flights
        self.bookings = dict(database.bookings)
        self.users = dict(database.users)

    def flight(self, number: str, date: str) -> Record:
        flight = self.flights[number]
        schedule = {key: value for key, value in flight.items() if key != "dates"}
        return {**schedule, "date": date, **flight["dates"][date]}

    def follow(self, call: Call) -> int:
        """Applies a write, and returns the dollars that it charged, refunded or gave away."""
        if call.failed:
            return 0
        try:
            if call.tool == "send_certificate":
                return self.add_certificate(call)
            return self.store(recorded_booking(call) or self.work_out(call), call.tool)
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
            # It has no usable result, and names what does not exist or is malformed. It cannot have run.
            return 0

    def add_certificate(self, call: Call) -> int:
        user = deepcopy(self.users[call.arguments["user_id"]])
        amount = int(call.arguments["amount"])
        named = re.search(r"certificate_\d+", call.result or "")
        name = named[0] if named else f"certificate_{call.index}"
        user["payment_methods"][name] = {"source": "certificate", "amount": amount, "id": name}
        self.users[call.arguments["user_id"]] = user
        return abs(amount)

    def store(self, booking: Record, tool: str) -> int:
        name = booking["reservation_id"]
        user = deepcopy(self.users[booking["user_id"]])
        earlier = [] if tool == "book_reservation" else self.bookings[name]["payment_history"]
        payments = booking["payment_history"][len(earlier) :]
        if name not in user["reservations"]:
            user["reservations"].append(name)
        # A cancellation's refund takes days to arrive, so no balance changes within a run.
        if tool != "cancel_reservation":
            for payment in payments:
                spend(user["payment_methods"], payment)
        self.bookings[name] = booking
        self.users[booking["user_id"]] = user
        return int(abs(sum(payment["amount"] for payment in payments)))

    def work_out(self, call: Call) -> Record:
        """The booking after a write that has no recorded result, as in the key."""
        args = call.arguments
        if call.tool == "book_reservation":
            return self.new_booking(args)
        booking = deepcopy(self.bookings[args["reservation_id"]])
        charge = 0
        if call.tool == "cancel_reservation":
            refunds = [{**paid, "amount": -paid["amount"]} for paid in booking["payment_history"]]
            booking["payment_history"] += refunds
            booking["status"] = "cancelled"
        elif call.tool == "update_reservation_passengers":
            booking["passengers"] = args["passengers"]
        elif call.tool == "update_reservation_baggages":
            charge = BAG_PRICE * max(0, args["nonfree_baggages"] - booking["nonfree_baggages"])
            booking.update(total_baggages=args["total_baggages"], nonfree_baggages=args["nonfree_baggages"])
        else:
            may_keep = booking["flights"] if args["cabin"] == booking["cabin"] else []
            legs = [self.leg(asked, args["cabin"], may_keep) for asked in args["flights"]]
            charge = (fare(legs) - fare(booking["flights"])) * len(booking["passengers"])
            booking.update(flights=legs, cabin=args["cabin"])
        if charge:
            booking["payment_history"].append({"payment_id": args["payment_id"], "amount": charge})
        return booking

    def new_booking(self, args: Record) -> Record:
        unused = [name for name in NEW_BOOKING_IDS if name not in self.bookings]
        booking = {key: value for key, value in args.items() if key != "payment_methods"}
        return booking | {
            "reservation_id": unused[0],
            "flights": [self.leg(asked, args["cabin"], []) for asked in args["flights"]],
            "payment_history": args["payment_methods"],
            "created_at": BENCHMARK_NOW,
        }

    def leg(self, asked: Record, cabin: str, may_keep: list[Record]) -> Record:
        for kept in may_keep:
            if (kept["flight_number"], kept["date"]) == (asked["flight_number"], asked["date"]):
                return kept
        flight = self.flight(asked["flight_number"], asked["date"])
        leg = {key: flight[key] for key in ("flight_number", "date", "origin", "destination")}
        return leg | {"price": flight["prices"][cabin]}


def recorded_booking(call: Call) -> Record | None:
    try:
        result = parse_json(call.result or "")
    except ValueError:
        return None
    return result if isinstance(result, dict) and "payment_history" in result else None


def fare(legs: list[Record]) -> int:
    return sum(leg["price"] for leg in legs)


def spend(methods: dict[str, Record], payment: Record) -> None:
    name = payment["payment_id"]
    source = methods.get(name, {}).get("source")
    if source == "gift_card":
        methods[name]["amount"] -= payment["amount"]
    elif source == "certificate":
        del methods[name]  # what is left of it is lost
