"""Reads and writes the JSON files that one workflow job passes to the next: the ticket and the answer.

The reader checks the type of every field, because an untrusted script may have taken over the runner that wrote it.
"""

import dataclasses
import json
from pathlib import Path
from typing import TypeVar

import msgspec

from bisectbot.bot.answer import Answer
from bisectbot.bot.event import Ticket
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.system.files import write_atomically

Artifact = TypeVar("Artifact", Ticket, Answer)
_FORMAT = 1
_KINDS: dict[type, str] = {Ticket: "ticket", Answer: "answer"}
_MAX_BYTES = 20_000_000


def write_artifact(path: Path, artifact: Ticket | Answer) -> None:
    record = {"format": _FORMAT, "kind": _KINDS[type(artifact)], **dataclasses.asdict(artifact)}
    with as_machine_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, f"{json.dumps(record, indent=1)}\n".encode())


def read_artifact(path: Path, artifact_type: type[Artifact]) -> Artifact:
    kind = _KINDS[artifact_type]
    damaged = InputError(f"{path} is damaged, or is not a bisectbot {kind}.")
    try:
        with path.open("rb") as file:
            # msgspec's parser refuses `Infinity` and half a surrogate pair, and a real result can hold either.
            record = json.loads(file.read(_MAX_BYTES), parse_constant=_parse_infinity)
        if record["kind"] != kind:
            raise damaged
        if record["format"] != _FORMAT:
            raise InputError(f"The {kind} {path} has another format. Every job must use the same version of bisectbot.")
        return msgspec.convert(record, artifact_type)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except (msgspec.ValidationError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise damaged from None


def _parse_infinity(constant: str) -> float:
    if constant == "NaN":
        raise ValueError("no field of an artifact can be NaN")
    return float(constant)
