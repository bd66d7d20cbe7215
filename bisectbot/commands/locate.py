"""`bisectbot locate`: where in the compiler the bug is, on one build."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bisectbot.builds.points import parse_point
from bisectbot.commands.at_points import open_points
from bisectbot.commands.check import Checked, describe_point, job_notes
from bisectbot.errors import InputError, MachineError
from bisectbot.progress import Listener
from bisectbot.report import records
from bisectbot.report.location import assemble_location
from bisectbot.search.candidate_order import Position
from bisectbot.search.outcome import Ending, Outcome, OutOfBudget
from bisectbot.search.search import Search
from bisectbot.stages.builds import BuildTester
from bisectbot.stages.evaluator import Evaluator
from bisectbot.stages.experiment import Experiment
from bisectbot.stages.locate.experiments import ONLY_RECORD
from bisectbot.stages.locate.locate import locate
from bisectbot.stages.location_finding import LocationFinding
from bisectbot.text import count, quote


@dataclass(frozen=True)
class Located:
    """The field names are the JSON's."""

    package: str
    summary: str
    location: records.Location
    point: Checked
    runs: int
    notes: tuple[str, ...]
    logs: str
    sandbox: str


def run_locate(repro: str | None, at: str, given: Mapping[str, object], listener: Listener) -> Located:
    with open_points(repro, [at], given, listener) as points:
        plan = points.plan
        if plan.options.metric:
            raise InputError("--metric needs a good build to compare with. Use `run --locate`, or assert on the value.")
        # Every run records the compiler, so that the runs which show the bug also say what there is to switch off.
        axis = replace(points.axis, preparer=replace(points.axis.preparer, on_install=ONLY_RECORD.applied_to))
        build = axis.in_variant(points.indexes[0], parse_point(at).variant)
        experiment = Experiment(points.axis.preparer, plan.options, listener, bad=build)

        def reproduce_and_locate() -> LocationFinding | Ending:
            evaluator = Evaluator(experiment)
            search = Search(
                [Position()], BuildTester(replace(axis, candidates={0: build}), evaluator), evaluator.steady
            )
            try:
                if result := search.check_ends(None, 0):
                    return result.ending
                experiment.rule_out_slowness(build)
            except OutOfBudget:
                return Ending.OUT_OF_BUDGET
            return locate(evaluator, build) if experiment.tallies()[build].fails else Ending.NOT_REPRODUCED

        found = experiment.starting_over_if_misled(reproduce_and_locate)
        if not (tally := experiment.tallies().get(build)):
            raise InputError("--max-time left no time for a single run.")
        point = describe_point(plan, axis.pairer, experiment.evidence, at, build, tally.worst or Outcome.SKIP)
        if point.needs_gpu:
            raise MachineError(
                "The repro needs a GPU, and none can be used here. `bisectbot doctor` shows what was found."
            )
        name = f"{plan.stack.lead} {point.what_ran(plan.stack.lead)}"
        if isinstance(found, Ending):
            location = records.Location(None, version=point.version, summary=_why_not(found, name, point))
            summary = location.summary
        else:
            location = assemble_location(found)
            summary = f"{location.summary} The failure, on {name}: {quote(point.detail, 160)}."
        notes = [*location.notes, *job_notes(plan, experiment, any_failed=bool(tally.fails))]
        notes += [f"The test is {quote(test)}."] if (test := experiment.evidence.test) else []
        notes += [f"Missing: {point.missing}."] if point.missing else []
        if found is Ending.NOT_REPRODUCED and not (plan.options.reads_output or axis.preparer.repro.has_a_check):
            notes.append("The script has no assert, so a wrong result goes unseen. Add one, or use --prints.")
        logs, sandbox = str(axis.preparer.log.folder), axis.preparer.runner.launcher.sandbox.name
        return Located(
            plan.stack.lead, summary, location, point, len(experiment.evidence.runs), tuple(notes), logs, sandbox
        )


def _why_not(ending: Ending, name: str, point: Checked) -> str:
    match ending:
        case Ending.NOT_REPRODUCED:
            return f"Not reproduced: {name} passed {count(point.runs, 'run')}, so there is nothing to locate."
        case Ending.FAILED_ONLY_ONCE:
            return f"No answer: {name} failed only once in {point.runs} runs."
        case Ending.OUT_OF_BUDGET:
            return f"No answer: the budget ran out before the bug was confirmed on {name}."
    return f"No answer: {name} cannot be tested: {quote(point.detail)}."
