"""What a report says and in which order, apart from how it is marked up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisectbot.report import charts
from bisectbot.report.result import Result, Side
from bisectbot.text import count, listing

_FEW = 12


@dataclass(frozen=True)
class Section:
    title: str
    lines: Sequence[str] = ()
    """Shown verbatim."""
    table: Sequence[Sequence[str]] = ()
    """The heading, then the rows."""
    folded: bool = False


def sections(result: Result) -> Iterator[Section]:
    before, after = result.before, result.after
    if result.tests:
        answers = [(one.test or "", one.status, _answer(one)) for one in result.tests]
        yield Section("Each test's answer", table=[("test", "status", "answer"), *answers])
    if result.commit_found:
        commit = result.commits[0]
        files = [f"  {name}" for name in _first_few(commit.files)]
        yield Section("The commit", [commit.url or commit.sha, commit.subject, *files])
    elif result.commits:
        yield Section("Suspect commits", _first_few([f"{one.sha[:10]} {one.subject}" for one in result.commits]))
    if before and after:
        yield Section("What differs", table=[("package", "before", "after"), *_differences(result, before, after)])
    if result.swaps:
        rows = [(" + ".join(swap.packages), swap.outcome, swap.detail) for swap in result.swaps]
        yield Section("Swaps into the earlier build", table=[("swapped", "outcome", ""), *rows], folded=True)
    for failure in result.failures:
        lines = [failure.summary]
        lines += [f"  at {failure.where}"] if failure.where else []
        lines += [f"  inside {failure.wrapper}"] if failure.wrapper else []
        yield Section(f"The failure, on {failure.version}", lines)
    if result.failures and result.failures[0].output:
        yield Section("The end of its output", result.failures[0].output.split("\n"), folded=True)
    if result.timeline:
        title = f"Timeline of {count(len(result.timeline), 'build')}"
        yield Section(title, charts.strip(result.timeline, result.suspects))
    if plot := charts.plot(result.timeline):
        yield Section("The metric by build", plot)
    if len(result.stretches) > 2 or result.status != "found":
        rows = [
            (one.first if one.first == one.last else f"{one.first} to {one.last}", one.outcome, one.detail)
            for one in result.stretches
        ]
        yield Section("What the builds showed", table=[("builds", "outcome", ""), *rows])
    if before and after:
        yield Section("To recreate both venvs", [*before.recreate, "", *after.recreate], folded=True)


def _answer(result: Result) -> str:
    commit = f" Commit {result.commits[0].sha[:10]}." if result.commit_found else ""
    return result.summary + (f" Carried by {listing(result.blame)}." if result.blame else "") + commit


def confinement(sandbox: str) -> str:
    return "without a sandbox" if sandbox == "none" else f"in the {sandbox} sandbox"


def _first_few(lines: Sequence[str]) -> list[str]:
    return [*lines[:_FEW], *([f"and {len(lines) - _FEW} more"] if lines[_FEW:] else [])]


def footer(result: Result) -> str:
    builds = len({run.version for run in result.runs})
    return f"{count(len(result.runs), 'run')} of {count(builds, 'build')}, {confinement(result.sandbox)}. Logs:"


def _differences(result: Result, before: Side, after: Side) -> list[tuple[str, str, str]]:
    names = sorted(
        (name for name in {*before.packages, *after.packages} if before.packages.get(name) != after.packages.get(name)),
        key=lambda name: (
            name not in result.blame,
            name != result.package,
            not name.startswith(("torch", "tensorrt")),
            name,
        ),
    )
    rows = [(name, before.packages.get(name, "-"), after.packages.get(name, "-")) for name in names]
    machine = [("Python", before.python, after.python), ("CUDA variant", before.cuda or "-", after.cuda or "-")]
    machine += [("commit", (before.commit or "-")[:10], (after.commit or "-")[:10])]
    return rows + [row for row in machine if row[1] != row[2]]
