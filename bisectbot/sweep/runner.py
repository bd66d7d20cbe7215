"""Chooses the build to sweep, runs each repro on it, and records the outcome."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from bisectbot.builds.points import NEWEST, Point
from bisectbot.commands.check import Checked, run_check
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import Request, check_runnable, read_request, stack_modules
from bisectbot.commands.setup.session import Session
from bisectbot.errors import BisectbotError, InputError, MissingResource, as_machine_errors
from bisectbot.options import SPECS
from bisectbot.progress import Listener, Progress
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.records import CONCLUSIVE, PASS_OR_FAIL, BuildId, SweepOutcome, SweepRun, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import History, SweepState
from bisectbot.text import plain, shorten

_OUTPUT_LINES = 20
# `with_` and `python` enter the recipe through the request's requirements. The others do not describe the bug.
_OPTIONS_NOT_IN_RECIPE = ("good", "bad", "scan", "by_date", "steady", "python", "with_")


@dataclass
class Sweep:
    """What the repros of one sweep share."""

    state: SweepState
    urls: SweepUrls
    session: Session
    listener: Listener
    at: Point | None
    today: str
    _build_by_timeline: dict[object, BuildId | BisectbotError] = field(default_factory=dict)

    def load(self, repro: SweepRepro) -> "ReproRunner | None":
        """If the repro cannot be run, this records the reason and returns None."""
        try:
            if repro.error:
                raise InputError(repro.error)
            with as_machine_errors():
                request = read_request(repro.path, repro.options, self.session)
                check_runnable(request, self.session)
        except BisectbotError as error:
            self.record_error(repro.name, "", None, error)
            return None
        return ReproRunner(self, repro, request, recipe_of(request))

    def record_error(self, name: str, recipe: str, build: BuildId | None, error: BisectbotError) -> None:
        outcome: SweepOutcome = "error"
        if isinstance(error, InputError):
            outcome = "skip" if isinstance(error, MissingResource) else "invalid"
            if build in self.state.history(name, recipe):
                build = None  # The result that another machine got on this build still stands.
        self.listener(Progress("note", detail=f"{name}: {error}"))
        self.state.add_run(SweepRun(name, recipe, build, outcome, self.today, shorten(str(error), 500)))

    def point(self, version: str) -> str:
        """Every build is run in the variant that `--at` names."""
        return f"{version}+{self.at.variant}" if self.at and self.at.variant else version

    def build_for(self, request: Request) -> BuildId:
        """Each timeline is looked up once, so its repros all get one build, and a dead index is waited for once."""
        timeline = (request.lead, request.options.pypi_only, request.options.cuda, request.options.python)
        if timeline not in self._build_by_timeline:
            try:
                with as_machine_errors():
                    self._build_by_timeline[timeline] = self._look_up_build(request)
            except MissingResource:
                raise  # It concerns this repro, not the timeline.
            except BisectbotError as error:
                self._build_by_timeline[timeline] = error
        build = self._build_by_timeline[timeline]
        if isinstance(build, BisectbotError):
            raise build
        return build

    def _look_up_build(self, request: Request) -> BuildId:
        plan = Plan(request, self.listener, self.session)
        index = plan.points.at(self.at or NEWEST, earlier=True)
        published = [build for build in plan.builds[: index + 1] if build.wheels]
        newest = published[-1]
        day = newest.day if newest.nightly else max((build.day for build in published if build.day), default=None)
        build_id = BuildId(plan.stack.lead, str(newest.version), day.isoformat() if day else "")
        if build_id.nightly:
            self.urls.add(newest.wheels)
            self._record_missing_nightly(build_id)
        return build_id

    def _record_missing_nightly(self, newest: BuildId) -> None:
        if self.at and self.at.day:
            day = self.at.day.isoformat()
            is_missing = day > newest.day
        else:
            # Today's nightly may just not be out yet. It is missing once sweeps on two days have found the same build.
            day, wants_newest = self.today, not self.at or self.at.text == "nightly"
            is_missing = wants_newest and day > self.state.first_swept.get(newest, day)
        if is_missing and day not in self.state.missing_days[newest]:
            self.state.add("missing", day=day, newest=asdict(newest))


@dataclass
class ReproRunner:
    sweep: Sweep
    repro: SweepRepro
    request: Request
    recipe: str

    @property
    def history(self) -> History:
        return self.sweep.state.history(self.repro.name, self.recipe)

    def run(self) -> bool:
        """Record the repro's outcome on the swept build. Returns False if it could not be run at all."""
        build, fresh = None, self.request.options.fresh
        try:
            build = self.sweep.build_for(self.request)
            previous = self.history.get(build)
            if previous and previous.outcome in CONCLUSIVE and not fresh:
                self.on_progress(Progress("outcome", build.version, f"{previous.outcome} (already swept)"))
                run = replace(previous, date=self.sweep.today)
            else:
                runs = self.check(build, times=1, fresh=fresh)
                run = combine_runs([previous, *runs] if previous else runs)
        except BisectbotError as error:
            self.sweep.record_error(self.repro.name, self.recipe, build, error)
            return False
        self.sweep.state.add_run(run)
        return True

    def check(self, build: BuildId, times: int, fresh: bool) -> list[SweepRun]:
        """Run `bisectbot check` on the build several times. Nothing is recorded."""
        file, points = str(self.repro.path) if self.repro.path else None, [self.sweep.point(build.version)] * times
        check = run_check(file, points, {**self.repro.options, "fresh": fresh}, self.on_progress, self.sweep.session)
        return [self._to_run(build, checked) for checked in check.points]

    def on_progress(self, event: Progress) -> None:
        if event.step == "note":
            self.sweep.listener(replace(event, detail=f"{self.repro.name}: {event.detail}"))
        elif event.step != "index":
            self.sweep.listener(replace(event, build=f"{self.repro.name} on {event.build}"))

    def _to_run(self, build: BuildId, checked: Checked) -> SweepRun:
        options, repro = self.request.options, self.request.repro
        outcome: SweepOutcome = checked.outcome.value
        detail = shorten(checked.reason, 300)
        tests = {} if options.reads_output else {test: str(result) for test, result in checked.tests.items()}
        imports_outside_stack = set(repro.imports if repro else ()) - stack_modules(self.request.stacks)
        if outcome == "fail" and checked.runs > 1:  # A check stops at its first failure, so the earlier runs passed.
            outcome = "flaky"
            tests = {test: "flaky" if result == "fail" else result for test, result in tests.items()}
        elif outcome == "fail" and checked.missing_module in imports_outside_stack:
            outcome = "other"  # A later build may happen to install the module, and that would not be a fix.
        elif outcome not in PASS_OR_FAIL and not checked.loaded and not checked.needs_gpu:
            outcome = "broken"
        elif outcome == "pass" and options.metric and checked.value is None:
            outcome, detail = "other", "`metric` did not capture exactly one number"
        lines = plain(checked.output).rstrip().split("\n")[-_OUTPUT_LINES:]
        output = "\n".join(line if len(line) <= 200 else line[:197] + "..." for line in lines)
        today = self.sweep.today
        return SweepRun(self.repro.name, self.recipe, build, outcome, today, detail, output, checked.value, tests)


def combine_runs(runs: Sequence[SweepRun]) -> SweepRun:
    """Combine several runs on one build. A repro or a test that both passed and failed is flaky."""
    conclusive = [run for run in runs if run.outcome in CONCLUSIVE] or [runs[-1]]
    # The last failure supplies the error line and the output.
    example = next((run for run in reversed(conclusive) if run.outcome != "pass"), conclusive[-1])
    outcome = _combine_outcomes({run.outcome for run in conclusive}) or example.outcome
    tests = dict(example.tests)
    for test in tests:
        tests[test] = _combine_outcomes({run.tests.get(test) for run in conclusive}) or tests[test]
    return replace(example, outcome=outcome, tests=tests, date=runs[-1].date)


def _combine_outcomes(outcomes: set[str | None]) -> SweepOutcome | None:
    if "flaky" in outcomes or outcomes >= {"pass", "fail"}:
        return "flaky"
    if "fail" in outcomes:
        return "fail"
    return "pass" if "pass" in outcomes else None


def recipe_of(request: Request) -> str:
    """A hash of the repro's code and options that is the same on every runner. It is stored, so it must not change.

    Comments and the good and bad points are left out. So is a checkout under --dir, which changes daily. If such a
    change breaks the repro, running the older build again shows that the builds are not the cause.
    """
    options, code, bug_options = request.options, {}, {}
    if request.repro and (script := request.repro.script):
        for name, source in {"": script.source, **script.siblings}.items():
            lines = map(str.rstrip, source.split("\n"))
            code[name] = [line for line in lines if line and not line.lstrip().startswith("#")]
    for name, spec in SPECS.items():
        if spec.in_header and name not in _OPTIONS_NOT_IN_RECIPE and (value := getattr(options, name)):
            bug_options[name] = value.pattern if isinstance(value, re.Pattern) else value
    requirements = [sorted(map(str, request.requirements)), str(request.python or request.header.requires_python)]
    data_names = [path.name for path in options.data]
    return digest(code, bug_options, request.lead, requirements, data_names, options.allow_network)
