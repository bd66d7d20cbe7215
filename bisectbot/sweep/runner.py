"""Runs each repro on the build that is being swept, and records the outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from bisectbot.builds.points import NEWEST, Point
from bisectbot.commands.check import Checked, run_check
from bisectbot.commands.plan import Plan
from bisectbot.commands.request import Request, check_runnable, read_request, stack_modules
from bisectbot.commands.session import Session
from bisectbot.errors import BisectbotError, InputError, MachineError, MissingResource, as_machine_errors
from bisectbot.options import SPECS
from bisectbot.progress import Listener, Progress
from bisectbot.sweep.detect import fails_everywhere
from bisectbot.sweep.known_urls import SweepUrls
from bisectbot.sweep.records import CONCLUSIVE, PASS_OR_FAIL, BuildId, MissingNightly, SweepOutcome, SweepRun, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import History, SweepState
from bisectbot.text import plain, shorten

NO_TIME_LIMIT = 1e9
"""Passed as `max_time`. BISECTBOT_MAX_TIME limits the whole sweep, and must not apply to each of its jobs."""
_OUTPUT_LINES = 20
# `with_` and `python` enter the recipe through the request's requirements. The others do not describe the bug.
_OPTIONS_NOT_IN_RECIPE = ("good", "bad", "scan", "steady", "python", "with_")


@dataclass(frozen=True)
class LoadedRepro:
    """A repro that has been read and can be run on this machine."""

    repro: SweepRepro
    request: Request
    recipe: str

    @property
    def name(self) -> str:
        return self.repro.name

    @property
    def file(self) -> str | None:
        return str(self.repro.path) if self.repro.path else None


@dataclass
class SweepRunner:
    state: SweepState
    urls: SweepUrls
    session: Session
    listener: Listener
    at: Point | None
    today: str
    _build_by_timeline: dict[object, BuildId | BisectbotError] = field(default_factory=dict)

    def load(self, repro: SweepRepro) -> LoadedRepro | None:
        """If the repro cannot be run, this records the reason and returns None."""
        try:
            if repro.error:
                raise InputError(repro.error)
            with as_machine_errors():
                request = read_request(repro.path, repro.options, self.session)
                check_runnable(request, self.session)
        except BisectbotError as error:
            self._record_error(repro.name, "", None, error)
            return None
        return LoadedRepro(repro, request, recipe_of(request))

    def run(self, loaded: LoadedRepro) -> bool:
        """Record the repro's outcome on the swept build. Returns False if it could not be run at all."""
        build, fresh = None, loaded.request.options.fresh
        try:
            build = self._build_to_sweep(loaded)
            previous = self.history(loaded).get(build)
            if previous and previous.outcome in CONCLUSIVE and not fresh:
                self.listener_for(loaded)(Progress("outcome", build.version, f"{previous.outcome} (already swept)"))
                run = replace(previous, date=self.today)
            else:
                runs = self.check(loaded, build, times=1, fresh=fresh)
                run = combine_runs([previous, *runs] if previous else runs)
        except BisectbotError as error:
            self._record_error(loaded.name, loaded.recipe, build, error)
            return False
        self.state.add_run(run)
        return True

    def mark_broken_builds(self, repros: Sequence[LoadedRepro]) -> None:
        """Record a build as broken if it makes all these repros fail in the same way."""
        histories = [self.history(loaded) for loaded in repros]
        builds = dict.fromkeys(self.state.latest[loaded.name].build for loaded in repros)
        for build in filter(None, builds):
            for run in fails_everywhere(histories, build):
                self.state.add_run(replace(run, outcome="broken", tests={}))

    def check(self, loaded: LoadedRepro, build: BuildId, times: int, fresh: bool) -> list[SweepRun]:
        """Run `bisectbot check` on the build several times. Nothing is recorded."""
        options = {**loaded.repro.options, "fresh": fresh, "max_time": NO_TIME_LIMIT}
        points = [self.point(build.version)] * times
        check = run_check(loaded.file, points, options, self.listener_for(loaded), self.session)
        return [_sweep_run(loaded, build, checked, self.today) for checked in check.points]

    def history(self, loaded: LoadedRepro) -> History:
        return self.state.history(loaded.name, loaded.recipe)

    def point(self, version: str) -> str:
        """Every build is run in the variant that `--at` names."""
        return f"{version}+{self.at.variant}" if self.at and self.at.variant else version

    def listener_for(self, loaded: LoadedRepro) -> Listener:
        """A progress listener that adds the repro's name to each event."""

        def listen(event: Progress) -> None:
            if event.step == "note":
                self.listener(replace(event, detail=f"{loaded.name}: {event.detail}"))
            elif event.step != "index":
                self.listener(replace(event, build=f"{loaded.name} on {event.build}"))

        return listen

    def _record_error(self, name: str, recipe: str, build: BuildId | None, error: BisectbotError) -> None:
        outcome: SweepOutcome = "error"
        if isinstance(error, InputError):
            outcome = "skip" if isinstance(error, MissingResource) else "invalid"
            if build in self.state.history(name, recipe):
                build = None  # The result that another machine got on this build still stands.
        self.listener(Progress("note", detail=f"{name}: {error}"))
        self.state.add_run(SweepRun(name, recipe, build, outcome, self.today, shorten(str(error), 500)))

    def _build_to_sweep(self, loaded: LoadedRepro) -> BuildId:
        """Each timeline is looked up once, so its repros all get one build, and a dead index is waited for once."""
        options = loaded.request.options
        timeline = (loaded.request.lead, options.pypi_only, options.cuda, options.python)
        if timeline not in self._build_by_timeline:
            try:
                with as_machine_errors():
                    self._build_by_timeline[timeline] = self._look_up_build(loaded.request)
            except MissingResource:
                raise  # It concerns this repro, not the timeline.
            except (InputError, MachineError) as error:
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
            if missing_day := self._day_without_nightly(build_id):
                self.state.add_missing_nightly(MissingNightly(missing_day, build_id))
        return build_id

    def _day_without_nightly(self, newest: BuildId) -> str | None:
        """The day that this sweep is for, if `newest` is from an earlier day."""
        if self.at and self.at.day:
            return self.at.day.isoformat() if self.at.day > date.fromisoformat(newest.day) else None
        if self.at and self.at.text != "nightly":
            return None
        # Today's nightly may just not be out yet. It is missing once sweeps on two days have found the same build.
        return self.today if self.state.first_swept.get(newest, self.today) < self.today else None


def _sweep_run(loaded: LoadedRepro, build: BuildId, checked: Checked, today: str) -> SweepRun:
    options = loaded.request.options
    outcome: SweepOutcome = checked.outcome.value
    detail = checked.reason
    judged_by_output = options.metric or options.fail_on
    tests = {} if judged_by_output else {test: str(result) for test, result in checked.tests.items()}
    if outcome == "fail" and checked.runs > 1:  # A check stops at its first failure, so the earlier runs passed.
        outcome = "flaky"
        tests = {test: "flaky" if result == "fail" else result for test, result in tests.items()}
    elif outcome == "fail" and checked.missing_module in _imports_outside_stack(loaded.request):
        outcome = "other"  # A later build may happen to install the module, and that would not be a fix.
    elif outcome not in PASS_OR_FAIL and not checked.loaded and not checked.needs_gpu:
        outcome = "broken"
    elif outcome == "pass" and options.metric and checked.value is None:
        outcome, detail = "other", "`metric` did not capture exactly one number"
    lines = plain(checked.output).rstrip().split("\n")[-_OUTPUT_LINES:]
    output = "\n".join(line if len(line) <= 200 else line[:197] + "..." for line in lines)
    detail = shorten(detail, 300)
    return SweepRun(loaded.name, loaded.recipe, build, outcome, today, detail, output, checked.value, tests)


def _imports_outside_stack(request: Request) -> set[str]:
    return request.repro.imports.keys() - stack_modules(request.stacks) if request.repro else set()


def combine_runs(runs: Sequence[SweepRun]) -> SweepRun:
    """Combine several runs on one build. A repro or a test that both passed and failed is flaky."""
    conclusive = [run for run in runs if run.outcome in CONCLUSIVE] or [runs[-1]]
    # The last failure supplies the error line and the output.
    example = next((run for run in reversed(conclusive) if run.outcome != "pass"), conclusive[-1])
    outcome = _combine_outcomes([run.outcome for run in conclusive]) or example.outcome
    tests = {
        test: _combine_outcomes([run.tests.get(test) for run in conclusive]) or result
        for test, result in example.tests.items()
    }
    return replace(example, outcome=outcome, tests=tests, date=runs[-1].date)


def _combine_outcomes(outcomes: Sequence[str | None]) -> SweepOutcome | None:
    if "flaky" in outcomes or ("pass" in outcomes and "fail" in outcomes):
        return "flaky"
    if "fail" in outcomes:
        return "fail"
    return "pass" if "pass" in outcomes else None


def recipe_of(request: Request) -> str:
    """A hash of the repro's code and options that is the same on every runner. It is stored, so it must not change.

    Comments and the good and bad points are left out. So is a checkout under --dir, which changes daily. If such a
    change breaks the repro, running the older build again shows that the builds are not the cause.
    """
    options = request.options
    sources = {}
    if request.repro and (script := request.repro.script):
        sources = {"": script.source, **script.siblings}
    code = {name: _code_lines(source) for name, source in sources.items()}
    bug_options = {}
    for name, spec in SPECS.items():
        if spec.in_header and name not in _OPTIONS_NOT_IN_RECIPE and (value := getattr(options, name)):
            bug_options[name] = value.pattern if isinstance(value, re.Pattern) else value
    requirements = [sorted(map(str, request.requirements)), str(request.python or request.header.requires_python)]
    data_names = [path.name for path in options.data]
    return digest(code, bug_options, request.lead, requirements, data_names, options.allow_network)


def _code_lines(source: str) -> list[str]:
    return [line.rstrip() for line in source.split("\n") if line.strip() and not line.lstrip().startswith("#")]
