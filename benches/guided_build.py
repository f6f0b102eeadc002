#!/usr/bin/env python3
"""Builds the fastest program, as target/guided/tillkeeper.

A first build counts which code runs under the benchmark's loads. The second is compiled by those counts,
so that the code of a usual call lies together.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig import HERE, Gateway, Rig, missing_packages
from stripe_refund import StripeGateway

FOLDER = HERE.parent / "target/guided"
SECONDS = 3


def ask_rustc(what: str) -> str:
    return subprocess.check_output(["rustc", "--print", what], cwd=HERE, text=True).strip()


def merger() -> Path:
    """Only the llvm-profdata of rustc's own LLVM is sure to read the counts."""
    usual = Path(ask_rustc("target-libdir")).parent / "bin/llvm-profdata"
    program = Path(os.environ.get("LLVM_PROFDATA", usual))
    if not program.is_file():
        raise SystemExit(
            f"there is no {program}: run `rustup component add llvm-tools`, or set LLVM_PROFDATA to the "
            "path of one with the LLVM version that `rustc -vV` shows"
        )
    return program


def build(name: str, flag: str) -> Path:
    # With a target named, the flag does not reach build scripts.
    target = ask_rustc("host-tuple")
    command = ["cargo", "build", "--profile", "dist", "--locked", "--target", target]
    environment = {
        **os.environ,
        "CARGO_ENCODED_RUSTFLAGS": flag,
        # Optimising at link time would keep each of the two builds on one core for many minutes.
        "CARGO_PROFILE_DIST_LTO": "false",
        "CARGO_PROFILE_DIST_CODEGEN_UNITS": "8",
    }
    subprocess.run([*command, "--target-dir", FOLDER / name], cwd=HERE.parent, env=environment, check=True)
    return FOLDER / name / target / "dist/tillkeeper"


def exercise(binary: str) -> None:
    """Each process writes its counts when it ends."""
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        gateway = Gateway(rig, binary=binary)
        for kind in "read", "mcp", "write", "fact", "hold":
            gateway.load(kind, SECONDS)
            gateway.load(kind, 1, connections=1)
        gateway.stop()
        for command in ("audit", "export", "export"), ("policy", "backtest"):
            gateway.timed(*command)
        key = gateway.timed("audit", "keys")[2].decode().strip()
        gateway.timed("audit", "verify", "export", "--key", key)

        StripeGateway(rig, binary).load("stripe", SECONDS)
        replica = Gateway(rig, store=rig.postgres()[0], binary=binary)
        for kind in "read", "write", "fact":
            replica.load(kind, SECONDS)


def guided_build() -> None:
    profdata = merger()
    if missing := missing_packages("wrk", "nginx-light", "postgresql", "time"):
        raise SystemExit(f"the loads need these packages of Debian's: {' '.join(missing)}")
    counts, merged = FOLDER / "counts", FOLDER / "counts.profdata"
    counting = build("counting", f"-Cprofile-generate={counts}")
    shutil.rmtree(counts, ignore_errors=True)
    exercise(str(counting))
    subprocess.run([profdata, "merge", "-o", merged, counts], check=True)
    shutil.copy(build("final", f"-Cprofile-use={merged}"), FOLDER)


if __name__ == "__main__":
    guided_build()
