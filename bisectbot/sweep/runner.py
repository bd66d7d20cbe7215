"""Running one repro on tonight's build."""

import re
from collections.abc import Mapping, Sequence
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
from bisectbot.sweep.records import DECIDED, BuildId, Missing, SweepOutcome, SweepRun, digest
from bisectbot.sweep.repros import SweepRepro
from bisectbot.sweep.state import SweepState
from bisectbot.text import plain, shorten

NO_LIMIT = 1e9
"""As `max_time`. BISECTBOT_MAX_TIME is the whole sweep's budget, and must not reach each of its jobs."""
_OUTPUT_LINES = 20
_NOT_THE_BUG = ("good", "bad", "scan", "steady", "python")


@dataclass(frozen=True)
class Ready:
    """A repro that has been read and found sound."""

    repro: SweepRepro
    request: Request
    recipe: str

    @property
    def file(self) -> str | None:
        return str(self.repro.path) if self.repro.path else None


@dataclass
class SweepRunner:
    state: SweepState
    wheels: SweepUrls
    commons: Session
    listener: Listener
    at: Point | None
    today: str
    _builds: dict[object, BuildId | BisectbotError] = field(default_factory=dict)

    def read(self, repro: SweepRepro) -> Ready | None:
        """None, with the reason recorded, for one that cannot be run."""
        try:
            if repro.fault:
                raise InputError(repro.fault)
            with as_machine_errors():
                request = read_request(repro.path, repro.given, self.commons)
                check_runnable(request, self.commons)
        except BisectbotError as error:
            self.record_trouble(repro.name, "", None, error)
            return None
        return Ready(repro, request, recipe_of(request))

    def run(self, ready: Ready) -> bool:
        """Record tonight's outcome. False if the repro could not be run at all."""
        build = None
        try:
            build = self._build(ready)
            known = self.state.history(ready.repro.name, ready.recipe).get(build)
            if known and known.outcome in (*DECIDED, "flaky") and not ready.request.options.fresh:
                self.voice(ready)(Progress("outcome", build.version, f"{known.outcome} (already swept)"))
                night = replace(known, date=self.today)
            else:
                night = together([known, *self.look(ready, build, 1, ready.request.options.fresh)])
        except BisectbotError as error:
            self.record_trouble(ready.repro.name, ready.recipe, build, error)
            return False
        self.state.add_night(night)
        return True

    def set_wrecks_aside(self, ran: Sequence[Ready]) -> None:
        """Count as broken the builds on which everything fails alike."""
        histories = [self.state.history(one.repro.name, one.recipe) for one in ran]
        for build in dict.fromkeys(self.state.latest[one.repro.name].build for one in ran):
            for night in fails_everywhere(histories, build) if build else ():
                self.state.add_night(replace(night, outcome="broken", tests={}))

    def look(self, ready: Ready, build: BuildId, times: int, fresh: bool) -> list[SweepRun]:
        given = {**ready.repro.given, "fresh": fresh, "max_time": NO_LIMIT}
        check = run_check(ready.file, [self.point(build.version)] * times, given, self.voice(ready), self.commons)
        return [self._night(ready, build, checked) for checked in check.points]

    def point(self, version: str) -> str:
        """Every build is run in the variant that `--at` names."""
        return f"{version}+{self.at.variant}" if self.at and self.at.variant else version

    def voice(self, ready: Ready) -> Listener:
        name = ready.repro.name

        def listen(event: Progress) -> None:
            if event.step == "note":
                self.listener(replace(event, detail=f"{name}: {event.detail}"))
            elif event.step != "index":
                self.listener(replace(event, build=f"{name} on {event.build}"))

        return listen

    def record_trouble(self, name: str, recipe: str, build: BuildId | None, error: BisectbotError) -> None:
        kinds: Mapping[type[BisectbotError], SweepOutcome] = {
            MissingResource: "skip",
            InputError: "invalid",
            BisectbotError: "error",
        }
        outcome = next(outcome for kind, outcome in kinds.items() if isinstance(error, kind))
        if build and outcome != "error" and build in self.state.history(name, recipe):
            build = None  # What another machine found there still stands.
        self.listener(Progress("note", detail=f"{name}: {error}"))
        self.state.add_night(SweepRun(name, recipe, build, outcome, self.today, shorten(str(error), 500)))

    def _night(self, ready: Ready, build: BuildId, checked: Checked) -> SweepRun:
        outcome: SweepOutcome = checked.outcome.value
        value = checked.value
        detail = checked.detail if value is None else checked.detail.removeprefix(f"metric {value:g}").strip()
        whole = ready.request.options.metric or ready.request.options.fail_on
        tests = {} if whole else {test: str(one) for test, one in checked.tests.items()}
        if outcome == "fail" and checked.runs > 1:  # A check stops at its first failure.
            outcome, tests = "flaky", {test: "flaky" if one == "fail" else one for test, one in tests.items()}
        elif outcome == "fail" and _lacks_own_import(ready.request, detail):
            outcome = "other"  # A later build may happen to install it, and that would be no fix.
        elif outcome not in DECIDED and not checked.loaded and not detail.startswith("needs a GPU"):
            outcome = "broken"
        elif outcome == "pass" and ready.request.options.metric and value is None:
            outcome, detail = "other", "`metric` did not capture exactly one number"
        lines = plain(checked.output).rstrip().split("\n")[-_OUTPUT_LINES:]
        output = "\n".join(line if len(line) <= 200 else line[:197] + "..." for line in lines)
        name = ready.repro.name
        return SweepRun(name, ready.recipe, build, outcome, self.today, shorten(detail, 300), output, value, tests)

    def _build(self, ready: Ready) -> BuildId:
        """Asked once for each timeline, so that all its repros get one build, and a dead index one wait."""
        options = ready.request.options
        key = (ready.request.lead, options.pypi_only, options.cuda, options.python)
        if key not in self._builds:
            try:
                with as_machine_errors():
                    self._builds[key] = self._locate(ready)
            except MissingResource:
                raise
            except (InputError, MachineError) as error:
                self._builds[key] = error
        if isinstance(build := self._builds[key], BisectbotError):
            raise build
        return build

    def _locate(self, ready: Ready) -> BuildId:
        plan = Plan(ready.request, self.listener, self.commons)
        index = plan.at(self.at or NEWEST, earlier=True)
        builds = [build for build in plan.builds[: index + 1] if build.wheels]
        day = builds[-1].day if builds[-1].nightly else max((one.day for one in builds if one.day), default=None)
        swept = BuildId(plan.stack.lead, str(builds[-1].version), day.isoformat() if day else "")
        if swept.nightly:
            self.wheels.add(builds[-1].wheels)
            self._note_if_missing(swept)
        return swept

    def _note_if_missing(self, swept: BuildId) -> None:
        if self.at and (self.at.day or self.at.text != "nightly"):
            if self.at.day and self.at.day > date.fromisoformat(swept.day):
                self.state.add_missing(Missing(self.at.day.isoformat(), swept))
        # Today's may simply not be out yet. It is missing once two days' sweeps have met the same build.
        elif self.state.first_swept.get(swept, self.today) < self.today:
            self.state.add_missing(Missing(self.today, swept))


def _lacks_own_import(request: Request, detail: str) -> bool:
    absent = re.fullmatch(r"ModuleNotFoundError: No module named '(\w+)'", detail)
    wanted = request.script.imports.keys() - stack_modules(request.stacks) if request.script else set()
    return bool(absent and absent[1] in wanted)


def together(nights: Sequence[SweepRun | None]) -> SweepRun:
    """Several looks at one build as one night. Whatever both passed and failed is flaky."""
    *earlier, last = filter(None, nights)
    telling = [night for night in (*earlier, last) if night.outcome in (*DECIDED, "flaky")] or [last]
    shown = next((night for night in reversed(telling) if night.outcome != "pass"), telling[-1])
    tests = {test: _agreed([night.tests.get(test) for night in telling]) or one for test, one in shown.tests.items()}
    outcome = _agreed([night.outcome for night in telling]) or shown.outcome
    return replace(shown, outcome=outcome, tests=tests, date=last.date)


def _agreed(outcomes: Sequence[str | None]) -> SweepOutcome | None:
    seen = [outcome for outcome in (*DECIDED, "flaky") if outcome in outcomes]
    return "flaky" if len(seen) > 1 or seen == ["flaky"] else "fail" if "fail" in seen else "pass" if seen else None


def recipe_of(request: Request) -> str:
    """What the repro is, in words that mean the same on every runner. Comments and points are no part of it."""
    options, script = request.options, request.script and request.script.script
    # Nor is a checkout under --dir, which changes daily. Running the older build again catches what that breaks.
    sources = {"": script.source, **script.siblings} if script else {}
    code = {
        name: [line.rstrip() for line in source.split("\n") if line.strip() and not line.lstrip().startswith("#")]
        for name, source in sources.items()
    }
    described = {
        name: _words(value)
        for name, spec in SPECS.items()
        if spec.in_header and name not in (*_NOT_THE_BUG, "with_") and (value := getattr(options, name))
    }
    needs = [sorted(map(str, request.stated)), str(request.python or request.header.requires_python)]
    return digest(code, described, request.lead, needs, [path.name for path in options.data], options.allow_network)


def _words(value: object) -> object:
    return value.pattern if isinstance(value, re.Pattern) else value
