"""What a report needs to know about a job, besides its findings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bisectbot.options import Options
from bisectbot.repro.repro import Repro
from bisectbot.stacks import Stack
from bisectbot.system.pythons import Inherited, Python


@dataclass(frozen=True)
class ReportContext:
    options: Options
    repro: Repro
    stack: Stack
    preferred_variant: str
    preferred_python: Python
    inherited: Inherited | None
    inherited_versions: Mapping[str, str]
    uv_flags: Sequence[str]
    """The flags with which the user's own uv finds the same wheels."""
    notes: Sequence[str]
    """The notes that were shown while the job ran."""
    sandbox: str
    logs: str
    """The folder of the run log, or empty if the report is for someone who cannot use that log."""
