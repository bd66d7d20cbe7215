"""`bisectbot venv`: leaves an ordinary venv of one build or commit."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bisectbot.commands.check import Checked, check_points
from bisectbot.commands.setup.at_points import open_points
from bisectbot.errors import InputError, as_machine_errors
from bisectbot.evaluation.candidate import Installed
from bisectbot.progress import Listener


@dataclass(frozen=True)
class KeptVenv:
    """The field names are the JSON's."""

    folder: str
    package: str
    point: Checked
    notes: tuple[str, ...]


def keep_venv(repro: str | None, at: str, folder: Path, given: Mapping[str, object], listener: Listener) -> KeptVenv:
    """The repro runs once first, so that the venv also has the modules that only a run shows it to need."""
    folder = folder.absolute()
    _require_empty(folder)
    with open_points(repro, [at], {**given, "steady": True, "diff_output": False}, listener) as points:
        check = check_points(points, [at])
        if not isinstance(build := points.candidates[0].prepared, Installed):
            raise InputError(
                f"{check.package} {check.points[0].version} cannot be installed: {check.points[0].reason}."
            )
        _require_empty(folder)
        on_progress = points.experiment.progress_of(build.label)
        points.experiment.preparer.runner.venvs.copy(build.environment, folder, on_progress)
    return KeptVenv(str(folder), check.package, check.points[0], check.notes)


@as_machine_errors()
def _require_empty(folder: Path) -> None:
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Name a new one, or an empty one.")
    parent = next(path for path in (folder, *folder.parents) if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{folder} cannot be made, since {parent} is no folder that can be written to.")
