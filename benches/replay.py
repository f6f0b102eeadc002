"""Replays the writes of recorded airline conversations through the gateway, and scores its verdicts.

TILLKEEPER_TEST_DATA is the folder that holds `airline/`. TILLKEEPER_BIN is the binary; the default is
the release build, or else the debug build. See docs/airline.md.
"""

import argparse
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from airline_gateway import ROOT, running_gateway
from airline_mock import running_airline
from airline_records import Database, Records
from airline_runs import ReplayError, Run, read_runs
from airline_score import Replayed, Scored, score, table


def find_binary() -> Path:
    if named := os.environ.get("TILLKEEPER_BIN"):
        binary = Path(named if Path(named).is_file() else shutil.which(named) or named)
        if not binary.is_file():
            raise ReplayError(f"TILLKEEPER_BIN is {named}, and there is no such file")
        return binary.resolve()
    for build in ("release", "debug"):
        if (binary := ROOT / "target" / build / "tillkeeper").is_file():
            return binary
    raise ReplayError("there is no binary: run `cargo build --release`, or set TILLKEEPER_BIN")


def find_data() -> Path:
    named = os.environ.get("TILLKEEPER_TEST_DATA")
    if not named:
        raise ReplayError("set TILLKEEPER_TEST_DATA to the folder that holds airline/ (see docs/airline.md)")
    folder = Path(named, "airline")
    if not folder.is_dir():
        raise ReplayError(f"TILLKEEPER_TEST_DATA is {named}, and there is no folder {folder}")
    return folder


def replay(run: Run, database: Database, binary: Path) -> list[Replayed]:
    """The run starts from the database and follows its recorded results, whatever the gateway says."""
    if not run.writes:
        return []
    records = Records(database)
    replayed = []
    with running_airline(records) as airline, running_gateway(binary, airline.server_port) as gateway:
        for call in run.writes:
            airline.replaying = call
            try:
                decision = gateway.decide(call)
            except ReplayError as error:
                raise ReplayError(f"run {run.index}, call {call.index}: {error}") from error
            replayed.append(Replayed(run, call, decision, records.follow(call)))
    allowed = [write.call for write in replayed if write.decision.verdict == "allow"]
    if airline.received != allowed:
        raise ReplayError(f"run {run.index}: the mock received other writes than those that were allowed")
    return replayed


def replay_all(runs: list[Run], database: Database, binary: Path) -> list[Replayed]:
    """Runs share nothing, so a few go side by side. Most of the time goes on starting gateways."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        results = pool.map(lambda run: replay(run, database, binary), runs)
        return [write for writes in results for write in writes]


def verdict_line(write: Replayed, recording: str | None) -> str:
    line = {"run": write.run.index, "call": write.call.index, "verdict": write.decision.verdict}
    if recording:
        line["recording"] = recording
    return json.dumps(line) + "\n"


def detail_line(name: str, entry: Scored) -> str:
    write = entry.write
    return (
        f"{name} run {write.run.index} call {write.call.index} (task {write.run.task}): "
        f"{'right' if entry.right else 'wrong'} {write.call.tool}, {write.dollars} USD: "
        f"{write.decision.verdict}. {write.decision.reason}"
    ).rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recordings", nargs="+", type=Path, metavar="RECORDING", help="plain or gzipped, or tasks.json"
    )
    parser.add_argument(
        "--verdicts",
        type=Path,
        metavar="FILE",
        help="write a JSON line for each write; with several recordings, each line names its own",
    )
    parser.add_argument("--details", action="store_true", help="list each scored write, with the reason")
    options = parser.parse_args()

    binary, data = find_binary(), find_data()
    database, key = Database.read(data), read_runs(data / "tasks.json")
    recordings = [(path, read_runs(path)) for path in options.recordings]
    tasks = {task.task for task in key}

    lines, rows = [], []
    for path, runs in recordings:
        if unknown := sorted({run.task for run in runs} - tasks):
            print(f"{path}: the key has no task {', '.join(unknown)}, so no write is right", file=sys.stderr)
        writes = replay_all(runs, database, binary)
        lines += [verdict_line(write, str(path) if len(recordings) > 1 else None) for write in writes]
        rows.append((path.name.removesuffix(".gz").removesuffix(".json"), score(writes, key)))

    if options.details:
        for name, scored in rows:
            for entry in scored:
                print(detail_line(name, entry))
        print()
    print(table(rows))
    if options.verdicts:
        try:
            options.verdicts.write_text("".join(lines))
        except OSError as error:
            raise ReplayError(f"cannot write {options.verdicts}: {error.strerror}") from error


if __name__ == "__main__":
    try:
        main()
    except ReplayError as error:
        sys.exit(f"replay: {error}")
