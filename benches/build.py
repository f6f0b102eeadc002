"""The CPU time of a cold `cargo install`, against the first release's."""

import subprocess
from pathlib import Path

from rig import HERE, Rig, row

FIRST_RELEASE = "08f1fbe"


def install(revision: str, folder: Path) -> tuple[float, float]:
    """Gives the minutes of CPU, and the megabytes of the largest process. Downloads are not counted."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", revision], cwd=HERE.parent)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    subprocess.run(["cargo", "fetch", "--locked", "--quiet"], cwd=folder, check=True)
    command = [
        "/usr/bin/time",
        "-f",
        "%U %S %M",
        "cargo",
        "install",
        "--locked",
        "--path",
        ".",
        "--root",
        ".",
    ]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
    user, system, kilobytes = map(float, done.stderr.split()[-3:])
    return (user + system) / 60, kilobytes / 1024


def build(rig: Rig) -> None:
    first, first_memory = install(FIRST_RELEASE, rig.folder / "first")
    row("The first release", f"{first:.1f} minutes of CPU", f"{first_memory:,.0f} MB")
    own, memory = install("HEAD", rig.folder / "head")
    row("This commit", f"{own:.1f} minutes of CPU", f"{memory:,.0f} MB", f"{own / first:.2f} × the first")
