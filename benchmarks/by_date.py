"""What a search by date costs over a year of 100 packages on loopback: `python -m benchmarks.by_date`."""

import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import bisectbot
from tests.world.server import Index
from tests.world.wheels import module

NAMES = [f"p{number}" for number in range(100)]
FIRST = date(2025, 1, 1)


def main() -> None:
    index = Index()
    index.add("/simple", module("app", "1.0", requires=NAMES, uploaded=f"{FIRST}T00:00:00Z"))
    for number, name in enumerate(NAMES):
        days = [FIRST, *(FIRST + timedelta(1 + number + 120 * later) for later in range(3))]
        index.add("/simple", *(module(name, f"{n}.0", uploaded=f"{day}T00:00:00Z") for n, day in enumerate(days)))
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "repro.py")).write_text("import app\nassert __import__('p37').__version__ < '2'")
        options = {"python": sys.executable, "pypi_only": True, "cache_dir": Path(folder, "cache"), **index.options}
        started = time.monotonic()
        result = bisectbot.bisect(script, "2025-01-01", "2025-12-31", by_date=True, **options)
        seconds, resolutions = time.monotonic() - started, len(list(Path(folder).glob("cache/resolutions/*.json")))
    assert (result.blame, result.suspects) == (("p37",), ("2.0",)), result.summary
    installs = len({run.version for run in result.runs})
    print(f"{len(result.timeline)} moments: {resolutions} resolutions, {installs} installs, {seconds:.0f} s")


if __name__ == "__main__":
    main()
