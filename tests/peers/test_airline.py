"""The airline example, on the benchmark's data: see docs/airline.md."""

import gzip
import json
import os
import re
import subprocess
import sys
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from harness import BINARY, ROOT

sys.path.insert(0, str(ROOT / "benches"))
from airline_gateway import running_gateway  # noqa: E402
from airline_mock import Airline, running_airline  # noqa: E402
from airline_records import BENCHMARK_NOW, Database, Records, recorded_booking  # noqa: E402
from airline_runs import Call, ReplayError, Run, read_runs  # noqa: E402
from replay import replay  # noqa: E402

PAGE = (ROOT / "docs/airline.md").read_text()
GATEWAY = Path(BINARY).resolve()


@pytest.fixture(scope="module")
def data():
    if not os.environ.get("TILLKEEPER_TEST_DATA"):
        pytest.skip("set TILLKEEPER_TEST_DATA to the folder that holds the benchmark's airline/")
    return Path(os.environ["TILLKEEPER_TEST_DATA"], "airline").resolve()


def script(*arguments, status=0, **environment):
    command = [sys.executable, ROOT / "benches/replay.py", *arguments]
    environment = {**os.environ, "TILLKEEPER_BIN": str(GATEWAY), **environment}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stderr


def table(output):
    return output[output.index("| Recording") :]


def last_row(output):
    rows = [line.strip("| ").split(" | ") for line in table(output).splitlines()]
    return {name: int(cell.replace(",", "")) for name, cell in zip(rows[0][1:], rows[-1][1:], strict=True)}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def key_output(data):
    return script(data / "tasks.json")


@pytest.fixture(scope="module")
def recordings(data, tmp_path_factory):
    """What the script prints for both recordings, and its verdicts."""
    verdicts = tmp_path_factory.mktemp("airline") / "verdicts.jsonl"
    files = [data / "runs/gpt-4.1.json.gz", data / "runs/qwen2.5-7b.json.gz"]
    return script(*files, "--details", "--verdicts", verdicts), read_lines(verdicts)


def test_the_policy_passes_its_own_tests_without_a_warning():
    command = [GATEWAY, "policy", "test", "--strict", "--config", ROOT / "config/airline.yaml"]
    done = subprocess.run(command, env={}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "warning" not in done.stdout


def test_no_right_write_of_the_key_is_denied_and_at_most_five_are_held(key_output):
    figures = last_row(key_output)
    assert (figures["Right"], figures["Right, denied"]) == (49, 0)
    assert figures["Right, held"] <= 5


def test_at_least_34_of_the_61_wrong_writes_are_stopped(recordings):
    figures = last_row(recordings[0])
    assert figures["Wrong"] == 61
    assert figures["Wrong, denied"] + figures["Wrong, held"] >= 34


def test_the_page_has_the_figures_that_the_script_prints(key_output, recordings):
    assert table(key_output) in PAGE
    assert table(recordings[0]) in PAGE
    total = last_row(recordings[0])
    stopped, dollars = total["Wrong, denied"] + total["Wrong, held"], total["USD denied"] + total["USD held"]
    assert f"{stopped} of the {total['Wrong']} wrong writes are stopped, with {dollars:,} USD" in PAGE


def test_the_page_explains_each_wrong_write_that_passes(recordings):
    passed = re.findall(r"^(\S+) run (\d+) call (\d+) .*: wrong .*: allow\.$", recordings[0], re.MULTILINE)
    section = PAGE.split("### Wrong writes that pass")[1].split("\n## ")[0]
    rows = [line.split("|")[3:5] for line in section.splitlines() if line.startswith("|")]
    listed = []
    for row in rows[2:]:
        for model, cell in zip(rows[0], row, strict=True):
            listed += [(model.strip(), run, call) for run, call in re.findall(r"(\d+)/(\d+)", cell)]
    assert len(passed) == last_row(recordings[0])["Wrong, passed"]
    assert sorted(listed) == sorted(passed)


def test_a_plain_recording_gets_the_same_verdicts_as_a_gzipped_one(data, recordings, tmp_path):
    packed, plain = data / "runs/gpt-4.1.json.gz", tmp_path / "plain.json"
    plain.write_bytes(gzip.decompress(packed.read_bytes()))
    script(plain, "--verdicts", tmp_path / "verdicts.jsonl")
    lines = read_lines(tmp_path / "verdicts.jsonl")
    expected = [line for line in recordings[1] if line["recording"] == str(packed)]
    assert [line | {"recording": str(packed)} for line in lines] == expected

    # Every write has a line, also one that failed.
    writes = []
    for run, simulation in enumerate(json.loads(plain.read_text())["simulations"]):
        calls = [call for message in simulation["messages"] for call in message.get("tool_calls") or []]
        for index, call in enumerate(calls):
            if call["name"].startswith(("book_", "update_", "cancel_", "send_")):
                writes.append((run, index))
    assert [(line["run"], line["call"]) for line in lines] == writes
    assert all(list(line) == ["run", "call", "verdict"] for line in lines)


def test_the_mock_receives_no_write_that_was_held_or_denied(data):
    """The script checks this in every run too, so the tests above cover the other recording."""
    database = Database.read(data)
    seen = Counter()
    for run in read_runs(data / "runs/gpt-4.1.json.gz"):
        if not run.writes:
            continue
        records = Records(database)
        with running_airline(records) as airline, running_gateway(GATEWAY, airline.server_port) as gateway:
            for call in run.writes:
                airline.replaying = call
                before = len(airline.received)
                verdict = gateway.decide(call).verdict
                seen[verdict, len(airline.received) - before] += 1
                records.follow(call)
    assert set(seen) == {("allow", 1), ("hold", 0), ("deny", 0)}


def test_the_effects_worked_out_for_the_key_agree_with_recorded_ones(data):
    database = Database.read(data)
    compared = set()
    for run in read_runs(data / "runs/qwen2.5-7b.json.gz"):
        records = Records(database)
        for call in run.writes:
            if recorded := recorded_booking(call):
                assert {"status": None} | records.work_out(call) == recorded
                compared.add(call.tool)
            records.follow(call)
    assert len(compared) == 5  # a certificate's result is no booking


def test_a_file_that_is_no_recording_and_a_missing_binary_or_folder_are_named(data, tmp_path):
    for content in (b"{}", b"[]", b"[1]", b'{"simulations": [{}]}', b"text", b"\x1f\x8bcut short"):
        (tmp_path / "odd").write_bytes(content)
        assert re.fullmatch(r"replay: \S+odd is not .*\n", script(tmp_path / "odd", status=1))
    key, nothing = data / "tasks.json", str(tmp_path / "nothing")
    assert "cannot read" in script(nothing, status=1)
    assert "TILLKEEPER_BIN is" in script(key, status=1, TILLKEEPER_BIN=nothing)
    assert "TILLKEEPER_TEST_DATA is" in script(key, status=1, TILLKEEPER_TEST_DATA=nothing)


# The rest use an invented airline, and need no data.


def invented(**bookings):
    """Each argument is a booking, given by how it differs from an uninsured one in economy."""
    booking = {
        "user_id": "u-1",
        "cabin": "economy",
        "insurance": "no",
        "created_at": "2024-05-01T00:00:00",
        "flights": [{"flight_number": "F1", "date": "2024-06-01", "price": 90}],
        "passengers": [{"first_name": "Ann", "last_name": "Example", "dob": "1980-01-01"}],
        "payment_history": [{"payment_id": "card-1", "amount": 90}],
    }
    return Database(
        flights={"F1": {"flight_number": "F1", "dates": {"2024-06-01": {"status": "available"}}}},
        bookings={name: booking | {"reservation_id": name} | own for name, own in bookings.items()},
        users={"u-1": {"membership": "gold", "payment_methods": {}, "reservations": list(bookings)}},
    )


def cancel(name, result=None):
    return "cancel_reservation", {"reservation_id": name}, result


def verdicts(database, *calls):
    run = Run(0, "0", [Call(index, *call) for index, call in enumerate(calls)])
    return [write.decision.verdict for write in replay(run, database, GATEWAY)]


def test_the_24_hours_are_measured_on_the_benchmarks_clock():
    limit = datetime.fromisoformat(BENCHMARK_NOW) - timedelta(hours=24)
    late = limit - timedelta(minutes=1)
    database = invented(R1={"created_at": limit.isoformat()}, R2={"created_at": late.isoformat()})
    assert verdicts(database, cancel("R1"), cancel("R2")) == ["allow", "deny"]


def test_a_run_follows_its_results_and_leaves_nothing_to_the_next():
    database = invented(R1={"cabin": "business"}, R2={"insurance": "yes"})
    calls = [cancel("R1", "Error: busy"), cancel("R1"), cancel("R1")]
    calls += [cancel("R2", "Error: busy"), cancel("R2"), cancel("R2")]
    for _ in range(2):
        assert verdicts(database, *calls) == ["allow", "allow", "deny", "hold", "hold", "deny"]


def test_malformed_arguments_are_denied():
    calls = [cancel(name) for name in ("", "..", "a/b", "é ?", None, 7, ["R1"], "R9")]
    calls += [("book_reservation", arguments) for arguments in (None, "text", [], {})]
    for amount in (0, -5, "many", None, float("nan"), 10**30, 100):
        calls.append(("send_certificate", {"user_id": "u-1", "amount": amount}))
    assert verdicts(invented(), *calls) == ["deny"] * len(calls)


def test_an_answer_that_is_no_verdict_ends_the_replay(monkeypatch):
    def broken(self, path):
        raise ConnectionError

    monkeypatch.setattr(Airline, "look_up", broken)
    with pytest.raises(ReplayError, match="run 0, call 0: the gateway gave no verdict.*unavailable"):
        verdicts(invented(R1={}), cancel("R1"))


def test_results_find_their_calls_when_ids_repeat_or_are_missing(tmp_path):
    def asks(*ids):
        return {"role": "assistant", "tool_calls": [{"id": name, "name": "calculate"} for name in ids]}

    def answers(name, content):
        return {"role": "tool", "id": name, "content": content}

    messages = [asks("a", "b"), answers("b", "1"), answers("a", "0"), asks("a"), asks("a", "a")]
    messages += [answers("a", "3"), answers("a", "4"), asks(None, None), answers("", "5"), answers("", "6")]
    (tmp_path / "run.json").write_text(json.dumps({"simulations": [{"task_id": "0", "messages": messages}]}))
    [run] = read_runs(tmp_path / "run.json")
    assert [call.result for call in run.calls] == ["0", "1", None, "3", "4", "5", "6"]
