"""The files that one job leaves for the next. A reader checks every field, since a runner may have been taken over."""

import dataclasses
import enum
import json
import math
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from bisectbot.errors import InputError, as_machine_errors

T = TypeVar("T")
FORMAT = 1
_LARGEST = 20_000_000


def write_artifact(path: Path, thing: Any) -> None:
    record = {"format": FORMAT, "kind": type(thing).__name__.lower(), **dataclasses.asdict(thing)}
    with as_machine_errors():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.part")
        draft.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        draft.replace(path)


def read_artifact(path: Path, kind: type[T]) -> T:
    name = kind.__name__.lower()
    try:
        with path.open("rb") as file:
            record = json.loads(file.read(_LARGEST))
        if record["kind"] != name:
            raise ValueError(name)
        if record["format"] != FORMAT:
            raise InputError(f"The {name} {path} has another format. Every job must use one version of bisectbot.")
        return cast(T, _as(kind, record))
    except OSError as error:
        raise InputError(f"Cannot read the {name} {path}: {error.strerror}.") from None
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or is no {name} of bisectbot's.") from None


def _as(kind: Any, value: Any) -> Any:
    """`value`, from JSON, as an instance of the annotation `kind`."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        if value is None and types.NoneType in parts:
            return None
        return _as(next((part for part in parts if part is type(value)), parts[0]), value)
    if origin is Literal and value in parts:
        return value
    if origin is tuple and isinstance(value, list):
        kinds = [parts[0]] * len(value) if parts[-1] is ... else parts
        return tuple(_as(*pair) for pair in zip(kinds, value, strict=True))
    if origin is Mapping and isinstance(value, dict):
        return {name: _as(parts[1], one) for name, one in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(**{name: _as(hint, value[name]) for name, hint in get_type_hints(kind).items() if name in value})
    if isinstance(kind, enum.EnumType):
        return kind(value)
    if kind is float and type(value) in (int, float) and not math.isnan(value):
        return float(value)
    if type(value) is kind:
        return value
    raise TypeError(kind)
