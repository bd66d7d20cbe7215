"""Measures a sweep's overhead on top of a year of state, and the size and speed of its page.

    python -m benchmarks.sweep [--repros 50 500] [--nights 365] [--keep DIR]

The repros import a one-line package from a folder of wheels. "Own" is the CPU time of the sweep's process, without
uv and the repros. In the `calm` history, most repros pass. In the `stormy` one, every outcome is random, no two
messages are alike, and each repro changes twenty times.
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

from bisectbot.commands.setup.request import read_request
from bisectbot.commands.setup.session import Session
from bisectbot.sweep.records import BuildId, SweepChange, SweepRun
from bisectbot.sweep.runner import recipe_of
from tests.world.browser import CHROMIUM, open_tab
from tests.world.wheels import module

FIRST_DAY = date(2025, 1, 1)
MAIN_WITH_CPU_TIME = """
import atexit, resource, sys
from bisectbot.cli.main import main
atexit.register(lambda: print(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])))
main()
"""


def build(night: int) -> BuildId:
    day = FIRST_DAY + timedelta(night)
    return BuildId("lib", f"1.0.dev{day:%Y%m%d}", day.isoformat())


def time_sweep(root: Path, state: str, *flags: str) -> tuple[float, float, float]:
    """Returns the sweep's own CPU time, the CPU time including its children, and the wall time."""
    command = [
        sys.executable,
        "-c",
        MAIN_WITH_CPU_TIME,
        "sweep",
        "repros",
        "--state",
        state,
        "--package",
        "lib",
        "--steady",
    ]
    command += ["--find-links", "wheels", "--offline", "--cache-dir", "cache", *flags]
    started, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return float(process.stdout.split()[-1]), total, time.monotonic() - started


def write_history(folder: Path, recipes: dict[str, str], nights: int, stormy: bool) -> None:
    """Write one file for each night, as sweeps do. Every repro passes on the last night."""
    rng = random.Random(0)
    failing = dict.fromkeys(recipes, False)
    stored_outputs = set()
    for night in range(nights):
        records, today, is_last = [], build(night), night == nights - 1
        for name, recipe in recipes.items():
            changes = night > 0 and rng.random() < (20 if stormy else 0.5) / nights
            words = ["".join(rng.choices("abcdefghij<&", k=7)) for _ in range(25)] if stormy else ["mismatch", name]
            detail = f"AssertionError: {' '.join(words)}"
            if changes or (failing[name] and is_last):
                failing[name] = not failing[name] and not is_last
                report = f"{detail}\n" * (10 if stormy else 80)
                records += change_records(name, recipe, night, failing[name], detail, report)
            elif stormy and night > 0 and not is_last and rng.random() < 0.5:
                outcome = rng.choice(["flaky", "other", "skip"])
                records.append(run_record(SweepRun(name, recipe, today, outcome, today.day, detail)))
                continue
            if failing[name]:
                has_output = (name, detail) not in stored_outputs and (not stormy or night >= nights - 20)
                stored_outputs.add((name, detail))
                output = f"  {detail}\n" * 12 if has_output else ""
                records.append(run_record(SweepRun(name, recipe, today, "fail", today.day, detail, output)))
            else:
                records.append(run_record(SweepRun(name, recipe, today, "pass", today.day)))
        file = folder / "nights" / today.day[:7] / f"{today.day[8:]}.jsonl"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(json.dumps({"format": 1, **record}) + "\n" for record in records))


def run_record(run: SweepRun) -> dict:
    return {"kind": "night", **{name: value for name, value in asdict(run).items() if value}}


def change_records(repro: str, recipe: str, night: int, broke: bool, summary: str, report: str) -> list[dict]:
    before, after = build(night - 1), build(night)
    change = SweepChange(
        repro=repro,
        recipe=recipe,
        test="",
        direction="regression" if broke else "fix",
        before=before,
        after=after,
        origin=before.version,
        status="found",
        date=after.day,
        suspects=(after.version,),
        summary=summary,
        text=report,
        markdown=report,
    )
    return [{"kind": "change", **asdict(change)}, {"kind": "reported", "changes": [change.id]}]


def size_in_git(folder: Path) -> int:
    git = ["git", "-C", str(folder), "-c", "user.name=b", "-c", "user.email=b@example.com"]
    for arguments in (["init", "-q"], ["add", "nights"], ["commit", "-qm", "State"], ["gc", "-q"]):
        subprocess.run([*git, *arguments], check=True)
    return sum(file.stat().st_size for file in folder.glob(".git/objects/pack/*"))


def browser_cpu_time() -> float:
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))


def time_to_open(page: Path) -> str:
    if not CHROMIUM:
        return "no Chromium here"
    with open_tab() as tab:
        (blank := page.with_name("blank.html")).write_text("<p>Starting the browser is not the page's cost.")
        tab.open(blank)
        time.sleep(5)
        started, cpu = time.monotonic(), browser_cpu_time()
        tab.open(page)
        seconds, cpu = time.monotonic() - started, browser_cpu_time() - cpu
        assert tab.evaluate("document.querySelectorAll('td b').length")
    return f"opens in {seconds:.2f} s ({cpu:.2f} CPU-s in all of Chromium)"


def measure(root: Path, repros: int, nights: int) -> None:
    (root / "repros").mkdir(parents=True)
    for number in range(repros):
        (root / "repros" / f"bug_{number:04}.py").write_text(f"import lib\nassert lib.N != -{number + 1}\n")
    given = {"package": "lib", "steady": True}
    with Session() as session:
        recipes = {file.name: recipe_of(read_request(file, given, session)) for file in (root / "repros").iterdir()}
    for index, kind in enumerate(("calm", "stormy")):
        write_history(root / kind, recipes, nights, stormy=kind == "stormy")
        size = size_in_git(root / kind)
        module("lib", build(nights + index).version, "N = 1").save(root / "wheels")
        own_cpu, total, wall = time_sweep(root, kind)
        reporting = time_sweep(root, kind, "--no-run")[0]
        page = root / kind / "index.html"
        print(
            f"{repros} repros x {nights} nights, {kind}: own {own_cpu:.1f} CPU-s ({own_cpu / repros:.3f} a repro), "
            f"{total / repros:.3f} a repro with uv and the runs, {wall:.0f} s in all; --no-run {reporting:.1f} CPU-s; "
            f"{size / 1e6:.1f} MB in git; the page is {page.stat().st_size / 1e6:.2f} MB and {time_to_open(page)}",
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
