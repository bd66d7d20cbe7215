"""Time `bisectbot builds` over many nightlies, with an empty cache and a full one, and a second plan in one process.

python -m benchmarks.listing                                          1,200 nightlies on loopback
python -m benchmarks.listing --package tensordict-nightly --good 2023.1.1      a real project, from PyPI alone
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from bisectbot.options.table import dashed
from bisectbot.search.candidate_order import line_between
from tests.world.server import Index
from tests.world.wheels import module

FIRST = date(2022, 6, 1)
PYTHONS = ("cp310", "cp311", "cp312", "cp313")


def publish(index: Index, nights: int) -> None:
    """A project like tensordict-nightly: a wheel a day for each Python, which needs one of 40 torches."""
    index.details = True
    for python in PYTHONS:
        tag = f"{python}-{python}-manylinux1_x86_64"
        for day in (FIRST + timedelta(days) for days in range(nights)):
            version, uploaded = f"{day.year}.{day.month}.{day.day}", f"{day}T12:00:00Z"
            index.add("/simple", module("lib", version, requires=["torch", "numpy"], uploaded=uploaded, tag=tag))
        for minor in range(40):
            uploaded = f"{FIRST + timedelta(30 * minor - 1)}T00:00:00Z"
            index.add("/simple", module("torch", f"2.{minor}.0", uploaded=uploaded, tag=tag))


def time_command(given: dict[str, object], folder: Path) -> tuple[float, float, int]:
    """Seconds on the clock, seconds of the command's CPU, and builds."""
    flags = [f"--{dashed(name)}" + ("" if value is True else f"={value}") for name, value in given.items()]
    command = [sys.executable, "-m", "bisectbot", "builds", *flags, "--json", str(folder / "builds.json")]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, cpu, len(json.loads((folder / "builds.json").read_text())["builds"])


def time_second_plan(given: dict[str, object]) -> float:
    times = []
    with Session() as session:
        for _ in range(21):
            request, started = read_request(None, given, session), time.perf_counter()
            plan = Plan(request, lambda _: None, session)
            good, bad = plan.points.ends()
            assert good is not None
            plan.pairer([good, bad], line_between(plan.timeline.positions, good, bad), [])
            times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--package")
    parser.add_argument("--good", default=str(FIRST))
    parser.add_argument("--nights", type=int, default=1200)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    given: dict[str, object] = {"package": arguments.package or "lib", "good": arguments.good, "pypi_only": True}
    if not arguments.package:
        index = Index()
        publish(index, arguments.nights)
        given["pypi_url"] = index.options["pypi_url"]
    rows: dict[str, list[tuple[float, float, int]]] = {"cold": [], "warm": []}
    for _ in range(arguments.repeats):
        with tempfile.TemporaryDirectory() as folder:
            given["cache_dir"] = Path(folder, "cache")
            for state in rows:
                rows[state].append(time_command(given, Path(folder)))
    for state, runs in rows.items():
        seconds, cpu, builds = map(statistics.median, zip(*runs, strict=True))
        print(f"{state}: {builds:.0f} builds in {seconds:.2f} s ({cpu:.2f} s of CPU), median of {len(runs)}")
    with tempfile.TemporaryDirectory() as folder:
        print(f"another plan and pairer: {1000 * time_second_plan(given | {'cache_dir': folder}):.1f} ms")


if __name__ == "__main__":
    main()
