"""`bisectbot locate`: where in the compiler the bug is, on one build."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from bisectbot.builds.points import parse_point
from bisectbot.commands.check import Checked, describe_point, job_notes
from bisectbot.commands.setup.at_points import open_points
from bisectbot.errors import InputError, NoGpu
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.evaluation.experiment import Experiment
from bisectbot.progress import Listener
from bisectbot.report import records
from bisectbot.report.location import assemble_location, no_location
from bisectbot.report.output_notes import NO_ASSERT
from bisectbot.search.outcome import Ending, Outcome
from bisectbot.stages.locate.locate import reproduce_and_locate
from bisectbot.stages.locate.switch_tester import ONLY_RECORD
from bisectbot.text import quote


@dataclass(frozen=True)
class LocateResult:
    """The field names are the JSON's."""

    package: str
    summary: str
    location: records.Location
    point: Checked
    runs: int
    notes: tuple[str, ...]
    logs: str
    sandbox: str


def run_locate(repro: str | None, at: str, given: Mapping[str, object], listener: Listener) -> LocateResult:
    with open_points(repro, [at], given, listener) as points:
        plan = points.plan
        if plan.options.metric:
            raise InputError("--metric needs a good build to compare with. Use `run --locate`, or assert on the value.")
        # Every run records the compiler, so that the runs which show the bug also say what there is to switch off.
        axis = replace(points.axis, preparer=replace(points.axis.preparer, on_install=ONLY_RECORD.applied_to))
        build = axis.in_variant(points.indexes[0], parse_point(at).variant)
        experiment = Experiment(points.axis.preparer, plan.options, listener, bad=build)

        found = experiment.starting_over_if_misled(lambda: reproduce_and_locate(Evaluator(experiment), build))
        if not (tally := experiment.tallies().get(build)):
            raise InputError("--max-time left no time for a single run.")
        point = describe_point(plan, axis.pairer, experiment.evidence, at, build, tally.worst or Outcome.SKIP)
        if point.needs_gpu:
            raise NoGpu(quote(point.detail))
        name = f"{plan.stack.lead} {point.what_ran(plan.stack.lead)}"
        if isinstance(found, Ending):
            location = no_location(found, point.version, name, point.runs, point.detail)
            summary = location.summary
        else:
            location = assemble_location(found)
            summary = f"{location.summary} The failure, on {name}: {quote(point.detail, 160)}."
        notes = [*location.notes, *job_notes(plan, experiment, any_failed=bool(tally.fails))]
        notes += [f"The test is {quote(test)}."] if (test := experiment.evidence.test) else []
        notes += [f"Missing: {point.missing}."] if point.missing else []
        if found is Ending.NOT_REPRODUCED and not (plan.options.reads_output or axis.preparer.repro.has_a_check):
            notes.append(NO_ASSERT)
        logs, sandbox = str(axis.preparer.log.folder), axis.preparer.runner.launcher.sandbox.name
        return LocateResult(
            plan.stack.lead, summary, location, point, len(experiment.evidence.runs), tuple(notes), logs, sandbox
        )
