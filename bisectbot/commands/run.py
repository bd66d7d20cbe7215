"""`bisectbot run`: from a repro and two points to a result."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bisectbot.commands.plan import Plan
from bisectbot.commands.request import check_runnable, read_request
from bisectbot.commands.session import Session, borrowed
from bisectbot.errors import InputError, MachineError, as_machine_errors
from bisectbot.failures import machine_faults
from bisectbot.job.bench import BuildBench
from bisectbot.job.conclusion import Conclusion
from bisectbot.job.investigation import investigate
from bisectbot.job.workshop import open_workshop
from bisectbot.job.writeup import run_records, write_up
from bisectbot.progress import Listener, Progress
from bisectbot.report.result import Result
from bisectbot.search.line import line_between, listed
from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.search.search import BAD_END_TRIES, Search
from bisectbot.text import count, listing, quote, some_of

# With no good end, the Python and the CUDA variant are chosen to suit this many builds before the bad one.
_LOOK_BACK = 16
_MOST_TESTS = 100
_BEST_FIRST = ("found", "range")


def run_bisection(
    repro: str | os.PathLike[str] | None,
    given: Mapping[str, object],
    listener: Listener,
    shared: Session | None = None,
    mention_log: bool = True,
) -> Result:
    with as_machine_errors(), borrowed(shared) as commons:
        request = read_request(repro, given, commons)
        check_runnable(request, commons)
        options = request.options
        if not options.good and (options.scan or options.metric):
            raise InputError(f"--{'scan' if options.scan else 'metric'} needs both ends: add --good.")
        if options.scan and options.commits:
            raise InputError("--commits follows one change. Scan first, then give the two builds beside it.")
        plan = Plan(request, listener, commons)
        good, bad = plan.ends()
        line = _line(plan, good, bad)
        pairer = plan.pairer([bad] if good is None else [good, bad], line, [options.bad, options.good])
        plan.require_supported_cuda(pairer, line)
        with open_workshop(plan, pairer) as workshop:
            if _common_ancestor_fails(BuildBench(plan, pairer, workshop, listener, good, bad)):
                good, bad = plan.ends_of_a_fix()
                line = _line(plan, good, bad)
            found = investigate(BuildBench(plan, pairer, workshop, listener, good, bad), line)
            _insist_on_a_gpu(found)
            return _with_other_tests(found, line)


def _line(plan: Plan, good: int | None, bad: int) -> list[int]:
    if good is None:
        return [*listed(plan.candidates, range(bad))[-_LOOK_BACK:], bad]
    return line_between(plan.candidates, good, bad)


def _common_ancestor_fails(bench: BuildBench) -> bool:
    """With ends on two branches, this tells a fix on the good end's branch from a regression on the bad end's."""
    plan = bench.plan
    if not plan.common_ancestor or plan.options.metric or plan.options.scan:
        return False
    assert bench.bad is not None
    hunt = Search(plan.candidates, bench, plan.options.steady)
    with contextlib.suppress(OutOfBudget):
        if hunt.settle(bench.bad, BAD_END_TRIES) is Outcome.FAIL and (trial := bench.try_commit(plan.common_ancestor)):
            verdict = hunt.settle(bench.add(trial, aside=True))
            how = {Outcome.FAIL: "has the bug", Outcome.PASS: "passes"}.get(verdict, "gave no verdict")
            plan.note(f"The two points are on different branches. Their common ancestor, {trial.version}, {how}.")
            return verdict is Outcome.FAIL
    return False


def _with_other_tests(found: Conclusion, line: Sequence[int]) -> Result:
    """Each further test that fails gets a search of its own, which starts from all the runs so far."""
    results, bench = {found.bench.test: write_up(found)}, found.bench
    most = 1 if bench.plan.common_ancestor else _MOST_TESTS  # There, each test may need the ends in another order.
    while (left := [test for test in bench.failing_tests() if test not in results]) and len(results) < most:
        bench.listener(Progress("note", detail=f"Now for {quote(left[0])}."))
        bench = bench.for_test(left[0])
        results[left[0]] = write_up(investigate(bench, line))
    if len(results) == 1:
        only = results[found.bench.test]
        others = [f"{listing(some_of(list(map(quote, left))))} failed too. Search for each by itself."] if left else []
        return replace(only, notes=(*only.notes, *others))
    each = tuple(results.values())
    first = next((one for status in _BEST_FIRST for one in each if one.status == status), each[0])
    assert first.test
    notes = [f"{count(len(each) + len(left), 'test')} fail at the bad point. This answer is for {quote(first.test)}."]
    notes += [f"Only the first {len(each)} were searched."] if left else []
    # The notes that name the one test would say the same again.
    rest = [note for note in first.notes if quote(first.test) not in note]
    return replace(first, notes=(*notes, *rest), tests=each, runs=run_records(bench.for_test(first.test)))


def _insist_on_a_gpu(conclusion: Conclusion) -> None:
    """When nothing passed and both ends asked for a GPU, the machine has failed and not the builds."""
    bench = conclusion.bench
    ends = [bench.trials[end].runs for end in (bench.good, bench.bad) if end is not None and end in bench.trials]
    lacking = [runs[-1] for runs in ends if runs and machine_faults.lacks_gpu(runs[-1])]
    if lacking and len(lacking) == len(ends) and not any(run and run.clean for _, run in bench.order):
        raise MachineError(
            f"The repro needs a GPU, and none can be used here: {quote(bench.bug.describe(lacking[0]))}. "
            "`bisectbot doctor` shows what was found."
        )
