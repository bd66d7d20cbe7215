"""Runs one build with a compiler's parts switched off. Switches are files in the venv, so each set is a candidate."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

from bisectbot.environments.environment import Environment
from bisectbot.evaluation.candidate import Candidate, Installed
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.runner import injected
from bisectbot.search.halving import in_halves, smallest_set
from bisectbot.search.outcome import Outcome
from bisectbot.stages.location_finding import SwitchRun

# What the repro's process reports goes into code that people paste.
_PLAIN_NAME = re.compile(r"[\w.<>-]{1,200}|[\w.]{1,200} = (?:[\w.+-]{1,30}|'[\w.,:-]{0,60}')", re.ASCII)


@dataclass(frozen=True)
class Switches:
    """`runner/injected/switches.py` reads these. With the defaults, it only records."""

    backend: str = ""
    """In place of the script's, for `torch.compile`. With `none`, nothing is compiled, by Torch-TensorRT either."""
    only_for: str = ""
    """If the script uses several compilers, the one that `backend` replaces: a backend's name, or `dynamo.compile`."""
    skip: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The passes and ops to leave out, by subsystem of torch's bisector."""
    code: str = ""
    """This is run just before the first call of the compiler."""
    arguments: Mapping[str, object] = field(default_factory=dict)
    """For Torch-TensorRT, over the script's own."""
    builds_no_engine: bool = False
    records_settings: bool = False

    def applied_to(self, environment: Environment) -> Environment:
        files = {
            "_bisectbot_switches.py": Path(injected.__file__).with_name("switches.py").read_bytes(),
            "_bisectbot_switches.pth": b"import _bisectbot_switches\n",
            "_bisectbot_switches.json": json.dumps(asdict(self), sort_keys=True).encode(),
        }
        return environment.with_files("bisectbot", files)


ONLY_RECORD = Switches(records_settings=True)
DescribedSwitches = tuple[str, Switches]
"""With a description for the report."""


@dataclass
class SwitchTester:
    evaluator: Evaluator
    build: Installed
    compiler: str = ""
    """If the script uses several, the one that has the bug."""
    tried: list[SwitchRun] = field(default_factory=list)
    _candidates: dict[str, Candidate] = field(default_factory=dict)

    def candidate(self, description: str, switches: Switches) -> Candidate:
        if switches.backend and not switches.only_for:
            switches = replace(switches, only_for=self.compiler)
        environment, label = switches.applied_to(self.build.environment), f"{self.build.label} with {description}"
        preparer, pairing = self.evaluator.experiment.preparer, self.build.pairing
        new = Candidate(
            lambda settings_for: preparer.install(environment, pairing, settings_for(label)), is_build=False
        )
        return self._candidates.setdefault(environment.key, new)

    def passes_with(
        self, description: str, switches: Switches, why_pass_is_invalid: Callable[[Candidate], str] | None = None
    ) -> bool | None:
        """None if it fails in another way, or if `why_pass_is_invalid` gives a reason why its pass proves nothing."""
        candidate, evidence = self.candidate(description, switches), self.evaluator.evidence
        outcome = self.evaluator.settle(candidate)
        detail = "" if outcome is Outcome.PASS else evidence.describe(evidence.entries_of(candidate)[-1])
        if outcome is Outcome.PASS and why_pass_is_invalid and (detail := why_pass_is_invalid(candidate)):
            outcome = Outcome.OTHER
        if (run := SwitchRun(description, outcome, detail)) not in self.tried:
            self.tried.append(run)
        return {Outcome.PASS: True, Outcome.FAIL: False}.get(outcome)

    def start_together(self, trials: Sequence[DescribedSwitches]) -> bool:
        """Run these on a guess, if they fit in one round. --steady asks for few tester, unless --jobs is given too."""
        parallel, options = self.evaluator.parallel, self.evaluator.experiment.options
        if not parallel or (options.steady and not options.jobs) or len(trials) > parallel.max_runs_at_once:
            return False
        candidates = [self.candidate(*trial) for trial in trials]
        parallel.start([candidate for candidate in candidates if not self.evaluator.verdict(candidate)])
        return True

    def fewest_that_pass(
        self,
        items: Sequence[str],
        trial: Callable[[Sequence[str]], DescribedSwitches],
        why_pass_is_invalid: Callable[[Candidate], str] | None = None,
    ) -> list[str]:
        """The fewest of `items` with which `trial` passes. It is empty if there are none."""

        @cache
        def passes_with(chosen: frozenset[str]) -> bool | None:
            return self.passes_with(*trial([item for item in items if item in chosen]), why_pass_is_invalid)

        def search(among: Sequence[str]) -> list[str]:
            if (passed := passes_with(frozenset(among))) is None and among[
                1:
            ]:  # The compiler cannot do without one of them.
                first, second = in_halves(among)
                return search(first) or search(second)
            if passed and among[2:] and self.start_together([trial([item]) for item in among]):
                for item in among:
                    if self.evaluator.settle_if_surprising(
                        self.candidate(*trial([item])), Outcome.FAIL
                    ) is Outcome.PASS and passes_with(frozenset([item])):
                        return [item]
            return smallest_set(among, passes_with) if passed else []

        return search(items) if items else []

    def events(self, candidate: Candidate, kind: str) -> list[str]:
        """What the compiler recorded in the candidate's last run that has its verdict."""
        evidence, verdict = self.evaluator.evidence, self.evaluator.verdict(candidate)
        entries = evidence.entries_of(candidate)
        run = next((each for each in entries[::-1] if evidence.outcome(each, evidence.bug) is verdict), entries[-1]).run
        return [value for name, value in (run.compiler if run else ()) if name == kind and _PLAIN_NAME.fullmatch(value)]

    def names(self, candidate: Candidate, kind: str) -> list[str]:
        return list(dict.fromkeys(self.events(candidate, kind)))
