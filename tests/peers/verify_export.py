#!/usr/bin/env python3
"""Verifies a tillkeeper export with none of tillkeeper's code. It needs the `cryptography` package.

Usage: verify_export.py FOLDER KEY, where KEY is a line that `tillkeeper audit keys` printed.
"""

import json
import sys
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def root(leaves: list[bytes]) -> bytes:
    """RFC 6962, section 2.1."""
    if len(leaves) < 2:
        return leaves[0] if leaves else sha256().digest()
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(b"\x01" + root(leaves[:split]) + root(leaves[split:])).digest()


def signed_text(note: bytes, key: str) -> list[str]:
    """C2SP's signed note: text, an empty line, then signatures that start with a 4-byte key id."""
    name, key_id, encoded = key.split("+", 2)
    text, _, lines = note.rpartition(b"\n\n")
    signatures = [line.split(" ") for line in lines.decode().splitlines()]
    ours = [b64decode(blob) for _, signer, blob in signatures if signer == name]
    ours = [blob[4:] for blob in ours if blob[:4].hex() == key_id]
    require(bool(ours), "the checkpoint is not signed by this key")
    Ed25519PublicKey.from_public_bytes(b64decode(encoded)[1:]).verify(ours[0], text + b"\n")
    return text.decode().split("\n")


def verify(folder: Path, key: str) -> int:
    _, size, signed_root = signed_text((folder / "checkpoint").read_bytes(), key)
    pruned = [b64decode(line) for line in (folder / "pruned.txt").read_bytes().split()]
    lines = (folder / "records.jsonl").read_bytes().split(b"\n")[:-1]
    leaves = pruned + [sha256(b"\x00" + line).digest() for line in lines]
    require((len(leaves), root(leaves)) == (int(size), b64decode(signed_root)), "the records do not match")

    records = dict(enumerate(map(json.loads, lines), len(pruned)))
    admitted = [record["count"] for record in records.values() if record["event"] == "audit.pruned"]
    require(len(pruned) <= max(admitted, default=0), "records are missing that the log never pruned")
    for line in (folder / "details.jsonl").read_bytes().splitlines():
        index, details = json.loads(line)["index"], line.partition(b',"details":')[2][:-1]
        require(sha256(details).hexdigest() == records[index]["details"], f"details {index} do not match")
    for policy in {record["policy"] for record in records.values() if "policy" in record}:
        text = (folder / "policies" / f"{policy}.json").read_bytes()
        require(sha256(text).hexdigest() == policy, f"the policy {policy} does not match")
    return len(lines)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        print(f"Verified {verify(Path(sys.argv[1]), sys.argv[2])} records.")
    except (ValueError, KeyError, OSError, InvalidSignature) as error:
        sys.exit(f"Not verified: {error!r}")
