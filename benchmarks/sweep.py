"""What a sweep costs besides its repros, with a year of state; and the size and speed of its page.

    python -m benchmarks.sweep [--repros 50 500] [--nights 365] [--keep DIR]

The repros import a one-line package from a folder of wheels. "Own" is the CPU time of the sweep's process, without
uv and the repros. In the `calm` history, most repros pass; in the `stormy` one, every night of every repro is a
coin toss, no two messages are alike, and each repro changes twenty times.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from datetime import date, timedelta
from pathlib import Path

import psutil

from bisectbot.commands.request import read_request
from bisectbot.commands.session import Session
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.runner import recipe_of
from tests.world.browser import CHROMIUM, open_tab
from tests.world.wheels import module

FIRST = date(2025, 1, 1)
MEASURED = """
import atexit, resource, sys
from bisectbot.cli.main import main
atexit.register(lambda: print(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])))
main()
"""


def build(night: int) -> BuildId:
    day = FIRST + timedelta(night)
    return BuildId("lib", f"1.0.dev{day:%Y%m%d}", day.isoformat())


def sweep(root: Path, state: str, *flags: str) -> tuple[float, float, float]:
    """Its own CPU time, that with its children's, and the time on the clock."""
    command = [sys.executable, "-c", MEASURED, "sweep", "repros", "--state", state, "--package", "lib", "--steady"]
    command += ["--find-links", "wheels", "--offline", "--cache-dir", "cache", *flags]
    started, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    whole = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return float(done.stdout.split()[-1]), whole, time.monotonic() - started


def invent_history(folder: Path, recipes: dict[str, str], nights: int, stormy: bool) -> None:
    """One file a night, as sweeps leave them. Every repro passes on the last."""
    dice = random.Random(0)
    failing = dict.fromkeys(recipes, False)
    told = set()
    for night in range(nights):
        records, today = [], build(night)
        for name, recipe in recipes.items():
            turn = night and dice.random() < (20 if stormy else 0.5) / nights
            words = ["".join(dice.choices("abcdefghij<&", k=7)) for _ in range(25)] if stormy else ["mismatch", name]
            detail = f"AssertionError: {' '.join(words)}"
            if turn or (failing[name] and night == nights - 1):
                failing[name] = not failing[name] and night < nights - 1
                direction, report = "regression" if failing[name] else "fix", f"{detail}\n" * (10 if stormy else 80)
                sides = build(night - 1), today, build(night - 1).version
                found = {"suspects": (today.version,), "summary": detail, "text": report, "markdown": report}
                change = SweepChange(name, recipe, "", direction, *sides, "found", today.day, **found)
                records += [{"kind": "change", **asdict(change)}, {"kind": "reported", "changes": [change.id]}]
            elif stormy and 0 < night < nights - 1 and dice.random() < 0.5:
                flaky = SweepRun(name, recipe, today, dice.choice(["flaky", "other", "skip"]), today.day, detail)
                records.append({"kind": "night", **{key: one for key, one in asdict(flaky).items() if one}})
                continue
            output = "" if (name, detail) in told or (stormy and night < nights - 20) else f"  {detail}\n" * 12
            shown = ("fail", today.day, detail, output) if failing[name] else ("pass", today.day)
            told |= {(name, detail)} if failing[name] else set()
            fields = asdict(SweepRun(name, recipe, today, *shown))
            records.append({"kind": "night", **{key: one for key, one in fields.items() if one}})
        file = folder / "nights" / today.day[:7] / f"{today.day[8:]}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps({"format": 1, **record}) + "\n" for record in records))


def packed(folder: Path) -> int:
    git = ["git", "-C", str(folder), "-c", "user.name=b", "-c", "user.email=b@example.com"]
    for arguments in (["init", "-q"], ["add", "nights"], ["commit", "-qm", "State"], ["gc", "-q"]):
        subprocess.run([*git, *arguments], check=True)
    return sum(file.stat().st_size for file in folder.glob(".git/objects/pack/*"))


def browser_time() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def opening(page: Path) -> str:
    if not CHROMIUM:
        return "no Chromium here"
    with open_tab() as tab:
        (blank := page.with_name("blank.html")).write_text("<p>Starting the browser is not the page's cost.")
        tab.open(blank)
        time.sleep(5)
        started, used = time.monotonic(), browser_time()
        tab.open(page)
        seconds, used = time.monotonic() - started, browser_time() - used
        assert tab.value("document.querySelectorAll('td b').length")
    return f"opens in {seconds:.2f} s ({used:.2f} CPU-s in all of Chromium)"


def measure(root: Path, repros: int, nights: int) -> None:
    (root / "repros").mkdir(parents=True)
    for number in range(repros):
        (root / "repros" / f"bug_{number:04}.py").write_text(f"import lib\nassert lib.N != -{number + 1}\n")
    given = {"package": "lib", "steady": True}
    with Session() as commons:
        recipes = {file.name: recipe_of(read_request(file, given, commons)) for file in (root / "repros").iterdir()}
    for storm, kind in enumerate(("calm", "stormy")):
        invent_history(root / kind, recipes, nights, bool(storm))
        size = packed(root / kind)
        module("lib", build(nights + storm).version, "N = 1").save(root / "wheels")
        own, whole, clock = sweep(root, kind)
        reporting = sweep(root, kind, "--no-run")[0]
        page = root / kind / "index.html"
        print(
            f"{repros} repros x {nights} nights, {kind}: own {own:.1f} CPU-s ({own / repros:.3f} a repro), "
            f"{whole / repros:.3f} a repro with uv and the runs, {clock:.0f} s in all; --no-run {reporting:.1f} CPU-s; "
            f"{size / 1e6:.1f} MB in git; the page is {page.stat().st_size / 1e6:.2f} MB and {opening(page)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repros", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        for size in arguments.repros:
            measure((arguments.keep or Path(scratch)).absolute() / str(size), size, arguments.nights)
