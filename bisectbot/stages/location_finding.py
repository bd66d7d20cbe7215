"""What locating found, as frozen data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bisectbot.search.outcome import Outcome

CompilerStage = Literal["eager", "dynamo", "aot", "inductor", "lowering", "conversion", "engine"]


class SwitchRun(NamedTuple):
    description: str
    outcome: Outcome
    detail: str


class Workaround(NamedTuple):
    text: str
    kind: Literal["backend", "code", "arguments", "options"]


class TensorRTShare(NamedTuple):
    in_tensorrt: int
    ops: int
    engines: int


@dataclass(frozen=True)
class LocationFinding:
    """Where in a compiler the bug shows, and what makes it go away."""

    stage: CompilerStage | None
    passes: Sequence[str] = ()
    ops: Sequence[str] = ()
    kind_of_ops: Literal["lowering", "decomposition", "tensorrt"] = "tensorrt"
    settings: Sequence[str] = ()
    workaround: Workaround | None = None
    share: TensorRTShare | None = None
    """Of the run with the workaround."""
    fails_alone: bool | None = None
    """Whether the bug shows with only the one op in TensorRT."""
    failing_backend: str = ""
    passing_backend: str | None = None
    compiles: bool = True
    compiler: str = ""
    """If the repro uses several, the one that has the bug."""
    build: str = ""
    tried: Sequence[SwitchRun] = ()
    cut_short: bool = False
