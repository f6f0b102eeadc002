"""A gateway as `tillkeeper init --pack stripe` writes it, before an nginx that plays Stripe."""

import json
import re
import subprocess
from hashlib import sha256

from rig import BINARY, Rig, Server, expect, fetch

# nginx fills in each `$name`, so every charge has a customer of its own, and every refund an id.
CHARGE = {
    "id": "ch_$charge",
    "object": "charge",
    "amount": 5000,
    "amount_captured": 5000,
    "amount_refunded": 0,
    "balance_transaction": "txn_$charge",
    "billing_details": {
        "address": {"city": "London", "country": "GB", "line1": "1 High Street", "postal_code": "N1 9GU"},
        "email": "zoe@example.com",
        "name": "Zoe Example",
        "phone": None,
    },
    "captured": True,
    "created": 1767225600,
    "currency": "usd",
    "customer": "cus_$charge",
    "description": "Order 1042",
    "disputed": False,
    "failure_code": None,
    "livemode": False,
    "metadata": {"order": "1042"},
    "outcome": {"network_status": "approved_by_network", "risk_level": "normal", "type": "authorized"},
    "paid": True,
    "payment_intent": "pi_$charge",
    "payment_method": "pm_$charge",
    "payment_method_details": {
        "card": {"brand": "visa", "country": "GB", "exp_month": 3, "exp_year": 2030, "last4": "4242"},
        "type": "card",
    },
    "receipt_email": "zoe@example.com",
    "receipt_url": "https://pay.stripe.com/receipts/payment/$charge",
    "refunded": False,
    "status": "succeeded",
}
REFUND = {
    "id": "re_$request_id",
    "object": "refund",
    "amount": 1,
    "balance_transaction": "txn_$request_id",
    "charge": "ch_$request_id",
    "created": 1767225600,
    "currency": "usd",
    "destination_details": {
        "card": {
            "reference_status": "pending",
            "reference_type": "acquirer_reference_number",
            "type": "refund",
        },
        "type": "card",
    },
    "metadata": {},
    "payment_intent": "pi_$request_id",
    "reason": None,
    "receipt_number": None,
    "source_transfer_reversal": None,
    "status": "succeeded",
    "transfer_reversal": None,
}


class StripeGateway(Server):
    """Only its addresses, its tokens and the source of its key are changed."""

    def __init__(self, rig: Rig, binary: str = BINARY) -> None:
        super().__init__(rig, binary)
        upstream = rig.nginx(
            1,
            "",
            f"location ~ ^/v1/charges/ch_(?<charge>.+) {{ return 200 '{json.dumps(CHARGE, indent=2)}'; }}"
            f"location = /v1/refunds {{ return 200 '{json.dumps(REFUND, indent=2)}'; }}",
        )
        subprocess.run([binary, "init", self.folder, "--pack", "stripe"], check=True, capture_output=True)
        file = self.folder / "config/tillkeeper.yaml"
        config = file.read_text()
        for old, new in (
            ("https://api.stripe.com", f"http://127.0.0.1:{upstream}"),
            ("127.0.0.1:8080", f"127.0.0.1:{self.port}"),
            ("127.0.0.1:8081", f"127.0.0.1:{self.control}"),
        ):
            assert old in config, old
            config = config.replace(old, new)
        for name, token in ("support-bot", "bot"), ("ops-1", "ops"):
            digest = sha256(token.encode()).hexdigest()
            config = re.sub(rf'({name}:[^"]*")[0-9a-f]{{64}}', rf"\g<1>{digest}", config)
        file.write_text(config + "secrets: { stripe-key: { env: SHOP_KEY } }\n")
        self.start()

    def check_redaction(self) -> None:
        assert b"zoe@" not in expect(200, fetch(self.port, "/v1/charges/ch_1", "bot"))
