"""Reads the airline benchmark's files: its recordings, and its key of right actions."""

import gzip
import json
import zlib
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

WRITE_TOOLS = (
    "book_reservation",
    "update_reservation_flights",
    "update_reservation_baggages",
    "update_reservation_passengers",
    "cancel_reservation",
    "send_certificate",
)


class ReplayError(Exception):
    """The replay cannot go on. The message is for whoever started it."""


@dataclass
class Call:
    index: int  # among all the run's tool calls, reads too
    tool: str
    arguments: Any  # as the model wrote them, so perhaps malformed
    result: str | None = None  # the key has none

    @property
    def failed(self) -> bool:
        return self.result is not None and self.result.startswith("Error")


@dataclass
class Run:
    index: int
    task: str
    calls: list[Call]

    @property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.tool in WRITE_TOOLS]


def exact_number(text: str) -> int | Decimal:
    """Money is never a float, and 50.0 is 50."""
    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else number


def parse_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=exact_number)


def to_json(value: Any) -> str:
    """Like json.dumps, which cannot write a Decimal as a number. Keys are sorted."""
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, list):
        return "[" + ",".join(to_json(item) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{to_json(value[key])}" for key in sorted(value)) + "}"
    return json.dumps(value)


def read_json(path: Path) -> Any:
    """The file may be gzipped, whatever its name."""
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        return parse_json(content)
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ReplayError(f"{path} is not JSON, plain or gzipped: {error}") from error
    except OSError as error:
        raise ReplayError(f"cannot read {path}: {error.strerror}") from error


def read_runs(path: Path) -> list[Run]:
    """The runs of a recording. The key reads as one run for each task."""
    document = read_json(path)
    try:
        if isinstance(document, list) and document:
            return [run_of_task(index, task) for index, task in enumerate(document)]
        return [run_of_simulation(index, run) for index, run in enumerate(document["simulations"])]
    except (KeyError, TypeError, AttributeError) as error:
        raise ReplayError(
            f"{path} is not a recording: expected `simulations`, each with `messages`, "
            f"or a list of tasks ({error!r})"
        ) from error


def run_of_task(index: int, task: dict[str, Any]) -> Run:
    actions = task["evaluation_criteria"]["actions"] or []
    calls = [Call(number, action["name"], action["arguments"]) for number, action in enumerate(actions)]
    return Run(index, str(task["id"]), calls)


def run_of_simulation(index: int, simulation: dict[str, Any]) -> Run:
    calls: list[Call] = []
    unanswered: list[tuple[Any, Call]] = []
    for message in simulation["messages"]:
        if message.get("tool_calls"):
            # Ids may repeat within a run, so a result answers only the message just before it.
            unanswered = []
            for recorded in message["tool_calls"]:
                calls.append(Call(len(calls), recorded["name"], recorded.get("arguments")))
                unanswered.append((recorded.get("id"), calls[-1]))
        elif message.get("role") == "tool" and unanswered:
            ids = [call_id for call_id, _ in unanswered]
            position = ids.index(message.get("id")) if message.get("id") in ids else 0
            _, call = unanswered.pop(position)
            content = message.get("content")
            call.result = content if isinstance(content, str) else to_json(content)
    return Run(index, str(simulation.get("task_id")), calls)
