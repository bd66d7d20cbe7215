"""Measurements on a real clone.

    python benchmarks/history.py nights CLONE TABLE.csv    the `nightly` branch against a table of known commits
    python benchmarks/history.py overlays CLONE OLD.whl NEW.whl    the time to lay each commit over OLD.whl

The table has the columns `date` and `source_commit`.
"""

import csv
import statistics
import sys
import tempfile
import time
import zipfile
from datetime import date
from pathlib import Path

from packaging.utils import parse_wheel_filename

from bisectbot.environments.installed_package import package_files
from bisectbot.environments.venv_tree import Layout, VenvTree
from bisectbot.git.history import open_history
from bisectbot.git.sources import PackageSource, WheelFiles
from bisectbot.git.wheel_commits import WheelCommits
from bisectbot.stacks import Stack, load_stacks, stack_for


def nights(history, work, table):
    found = WheelCommits(history, Stack("")).by_day
    with Path(table).open() as file:
        known = {date.fromisoformat(row["date"]): row["source_commit"] for row in csv.DictReader(file)}
    wrong = [night for night in known if found.get(night) != known[night]]
    on_main = sum(history.merge_base(sha, history.main) == sha for sha in set(known.values()))
    print(f"{len(known) - len(wrong)} of {len(known)} nights agree.", *wrong)
    print(f"{on_main} of their {len(set(known.values()))} commits are on main.")


def overlays(history, work, *wheels):
    shipped = []
    for side, wheel in enumerate(map(Path, wheels)):
        name, version, _, _ = parse_wheel_filename(wheel.name)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(work / str(side))
        shipped.append(WheelFiles(version, package_files(work / str(side), name), None, None))
    sources = PackageSource(history, stack_for(load_stacks(None), name), tuple(shipped))
    earlier, later = sources.ends
    tree, seconds = VenvTree(work / "venv", ""), []
    for commit in filter(sources.changes_shipped, history.log(f"{earlier}..{later}")):
        started = time.perf_counter()
        history.prefetch(earlier, commit.sha, sources.paths)
        files = {name: history.read(blob) for name, blob in sources.difference(0, commit.sha).items() if blob}
        tree.arrange(Layout([], files, (), (), (), {}))
        seconds.append(time.perf_counter() - started)
    print(f"{len(seconds)} overlays: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s.")


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in ("nights", "overlays"):
        sys.exit(__doc__)
    with (
        tempfile.TemporaryDirectory() as work,
        open_history(str(Path(sys.argv[2]).absolute()), Path(work), True) as clone,
    ):
        {"nights": nights, "overlays": overlays}[sys.argv[1]](clone, Path(work), *sys.argv[3:])
