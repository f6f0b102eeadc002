"""Counts one call's instructions, allocations and copies with callgrind, which no busy machine upsets."""

import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from rig import Gateway, Rig, Server, row, wrk
from stripe_refund import StripeGateway

SECONDS = 15
ALLOCATES = re.compile(r"mi_\w*(malloc|zalloc|realloc)")
COPIES = re.compile(r"_*mem(cpy|move)")
# valgrind hides the processor's own instructions for these, so they take far more under it.
CRYPTOGRAPHY = re.compile(r"sha2::|sha256")


def tally(profile: Path) -> Counter[str]:
    """Reads callgrind's format. The line after `calls=` has the cost of what was called, and is skipped."""
    counts: Counter[str] = Counter()
    function = called = ""
    lines = iter(profile.read_text(errors="replace").splitlines())
    for line in lines:
        if line.startswith("fn="):
            function = line[3:]
        elif line.startswith("cfn="):
            called = line[4:]
        elif line.startswith("calls="):
            times = int(line[6:].split()[0])
            if ALLOCATES.match(called) and not function.startswith(("mi_", "_mi_")):
                counts["allocations"] += times
            if COPIES.match(called):
                counts["copies"] += times
            next(lines)
        elif line[:1].isdigit() and not CRYPTOGRAPHY.search(function):
            counts["instructions"] += int(line.split()[1])
    return counts


def count(name: str, server: Server, kind: str) -> None:
    server.stop()
    output = server.folder / "callgrind"
    options = "--tool=callgrind -q --instr-atstart=no --compress-strings=no --compress-pos=no"
    server.start(str(shutil.which("valgrind")), *options.split(), f"--callgrind-out-file={output}")
    wrk(server.port, kind, 3)
    control = ["callgrind_control", str(server.process.pid)]
    subprocess.run([*control, "--instr=on"], check=True, capture_output=True)
    before = server.recorded()
    server.load(kind, SECONDS)
    calls = server.recorded() - before
    subprocess.run([*control, "--dump"], check=True, capture_output=True)
    counts = tally(output.with_suffix(".1"))
    row(name, *(f"{counts[what] / calls:,.0f}" for what in ("instructions", "allocations", "copies")))
    server.stop()


def counts(rig: Rig) -> None:
    row("One call", "Instructions", "Allocations", "Copies")
    count("Read", Gateway(rig), "read")
    count("Write", Gateway(rig), "write")
    count("Refund through the Stripe pack", StripeGateway(rig), "stripe")
