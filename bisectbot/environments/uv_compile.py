"""Has `uv pip compile` resolve requirements, unless the resolution is cached."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from packaging.requirements import Requirement

from bisectbot.environments.uv import Uv, wheels_only_flags
from bisectbot.system.pythons import Python


@dataclass(frozen=True)
class ResolveRequest:
    """The input to `uv pip compile`."""

    python: Python
    requirements: Sequence[str]
    excluded: Sequence[str]
    """Packages to leave out, even if another package depends on them."""
    sdists: Sequence[str] = ()
    """The only packages that may be built from source."""
    stamps: Mapping[str, str] = field(default_factory=dict)
    constraints: Sequence[str] = ()
    preferred: Sequence[str] = ()
    """Pins that uv keeps where it can."""


def compile_requirements(
    uv: Uv, request: ResolveRequest, cutoff: datetime | None = None, own_cutoffs: Mapping[str, datetime | None] = {}
) -> list[Requirement]:
    """A package whose own cutoff is None may be of any age."""
    arguments = ["pip", "compile", "requirements.in", "-o", "out.txt", "--python", request.python.request]
    arguments += ["--no-header", "--no-annotate", *uv.source_flags, *wheels_only_flags(request.sdists)]
    if request.excluded:
        arguments += ["--excludes", "excludes.txt"]
    if request.constraints:
        arguments += ["--constraints", "constraints.txt"]
    if cutoff:
        arguments += ["--exclude-newer", cutoff.isoformat()]
        for name, own in sorted(own_cutoffs.items()):
            arguments.append(f"--exclude-newer-package={name}={own.isoformat() if own else 'false'}")

    def run_uv() -> list[Requirement]:
        files = {
            "excludes.txt": request.excluded,
            "constraints.txt": request.constraints,
            "out.txt": request.preferred,
        }
        output = uv.run(arguments, {"requirements.in": request.requirements, **files})
        return [Requirement(line) for line in output.splitlines() if line.strip()]

    key: list[object] = [arguments, request.requirements, sorted(request.excluded), sorted(request.stamps.items())]
    key += [request.python.version, *request.constraints, *request.preferred]
    return uv.resolutions.get(key, request.stamps, run_uv)
