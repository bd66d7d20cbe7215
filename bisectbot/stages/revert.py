"""Reverts the commit that was named on a failing build, and sees whether that helps."""

from bisectbot.errors import MachineError, NoCommit, Untestable
from bisectbot.evaluation.candidate import Candidate, PreparedBuild, SettingsFor
from bisectbot.evaluation.evaluator import Evaluator
from bisectbot.git.patch import Conflict, reverted_files
from bisectbot.search.outcome import Outcome, OutOfBudget
from bisectbot.stages.findings import CommitFinding, Findings, RevertFinding
from bisectbot.text import quote


def try_reverts(evaluator: Evaluator, found: Findings) -> list[RevertFinding]:
    """Revert the culprit on the bad build, and on the newest build if that fails too."""
    if not (finding := found.named_commit) or not finding.patch:
        return []
    is_failing = found.verdict_of(found.newest) in (Outcome.FAIL, Outcome.OTHER) and not found.newest_lacks
    targets = dict.fromkeys([evaluator.experiment.bad, found.newest if is_failing else None])
    return [_try_revert(evaluator, finding, target) for target in targets if target]


def _try_revert(evaluator: Evaluator, finding: CommitFinding, target: Candidate) -> RevertFinding:
    """A problem with this must not cost the answer."""
    try:
        return RevertFinding(target, reverted=_run_reverted(evaluator, finding, target))
    except Conflict as conflict:
        return RevertFinding(target, conflict=str(conflict))
    except OutOfBudget:
        return RevertFinding(target, obstacle="the budget ran out")
    except (MachineError, NoCommit, Untestable) as error:
        return RevertFinding(target, obstacle=str(error).rstrip("."))


def _run_reverted(evaluator: Evaluator, finding: CommitFinding, target: Candidate) -> Candidate:
    experiment, build = evaluator.experiment, target.installed
    experiment.check_budget()
    if finding.package not in build.environment.pins:
        raise Untestable(f"it does not install {quote(finding.package)}")
    with experiment.venv_of(build) as venv:
        files = reverted_files(finding.patch, venv.site)
    if not files:
        raise Untestable("it does not have the commit's changes")

    def prepare(settings_for: SettingsFor) -> PreparedBuild:
        environment = build.environment.with_files(finding.package, files)
        return experiment.preparer.install(environment, build.pairing, settings_for(f"{build.label} with the revert"))

    evaluator.settle(reverted := Candidate(prepare, is_build=False))
    return reverted
