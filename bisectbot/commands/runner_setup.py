"""Sets up a job's runner: its sandbox, its run log, its venvs and its GPUs."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectbot.builds.pairing import Pairer
from bisectbot.commands.plan import Plan
from bisectbot.environments.resolve import Resolver
from bisectbot.runner.launcher import Launcher
from bisectbot.runner.run_log import RunLogs
from bisectbot.runner.runner import Runner
from bisectbot.runner.variables import inherited_variables, withheld_variables
from bisectbot.sandbox.detect import Sandbox
from bisectbot.stages.prepare import EnvironmentPreparer
from bisectbot.system.files import cache_root, remove_tree
from bisectbot.system.gpu import GpuLeases
from bisectbot.system.process import free_memory
from bisectbot.text import count, listing, quote

_SHARE_OF_FREE_MEMORY = 0.8


@contextlib.contextmanager
def open_preparer(plan: Plan, pairer: Pairer) -> Iterator[EnvironmentPreparer]:
    """When the block ends, any run that is still going is stopped."""
    options, repro, inherited = plan.options, plan.repro, plan.request.inherited
    assert repro
    cache, sandbox = cache_root(options.cache_dir).resolve(), _choose_sandbox(plan)
    host_variables, variables = inherited_variables(sandbox.confines, options.allow_network), dict(options.env)
    if sandbox.confines and (withheld := withheld_variables({**host_variables, **variables}, repro.mentions)):
        plan.add_note(f"The sandbox kept {listing(map(quote, withheld))} from the repro. --env passes a variable in.")
    if _runs_may_interfere(plan, sandbox):
        plan.add_note(
            "Runs went side by side with nothing to keep them apart. If they share a file or a port, use --jobs 1."
        )
    venvs = plan.session.venv_pool(options, inherited)
    with _model_downloads(venvs.uv.work) if options.allow_network else contextlib.nullcontext() as downloads:
        launcher = Launcher(
            installed=plan.installed_modules,
            inherited=inherited,
            pattern=options.output_pattern,
            sandbox=sandbox,
            tasks=options.process_limit * (options.jobs or 1),
            downloads=downloads,
            host_variables=host_variables,
            scratch=plan.session.scratch,
        )
        runner = Runner(
            venvs=venvs,
            launcher=launcher,
            logs=RunLogs(cache / "runs", _run_conditions(plan, pairer, sandbox), host_variables, options.fresh),
            gpus=_gpu_leases(plan, [cache, plan.session.scratch.parent]),
            memory_limit=options.memory_limit or _SHARE_OF_FREE_MEMORY * free_memory(),
            memory_limit_is_per_run=bool(options.memory_limit),
            runs_alone=bool(options.metric),
            warms_up=bool(options.metric or options.timeout),
        )
        try:
            yield EnvironmentPreparer(runner, Resolver(venvs.uv, pairer), repro, variables)
        finally:
            runner.cancelled.set()


def _run_conditions(plan: Plan, pairer: Pairer, sandbox: Sandbox) -> dict[str, object]:
    """All that could change a verdict, other than the trial. These names are hashed into the run log's folder name."""
    options, inherited = plan.options, plan.request.inherited
    only_when_set = {
        "sandbox": sandbox.confines and [sandbox.name, options.allow_network, options.process_limit],
        "mingled": _runs_may_interfere(plan, sandbox),
        "lent": options.gpus is not None and [options.gpus],
    }
    return {
        "bug": [options.fail_on and options.fail_on.pattern, options.metric and options.metric.pattern],
        "judging": [options.any_failure, options.steady, options.timeout, options.memory_limit],
        "wanted": [options.cuda, sorted(map(str, pairer.needs.requirements))],
        "gpus": list(map(str, pairer.preference.gpus)),
        "inherited": inherited and [inherited.sites, inherited.packages],
        **{name: value for name, value in only_when_set.items() if value},
    }


def _runs_may_interfere(plan: Plan, sandbox: Sandbox) -> bool:
    options = plan.options
    return (options.jobs or 1) > 1 and not options.metric and not sandbox.isolates_runs(options.allow_network)


def _choose_sandbox(plan: Plan) -> Sandbox:
    options = plan.options
    name = options.sandbox or ("auto" if options.untrusted else "none")
    sandbox = plan.session.choose_sandbox(name, options.untrusted, cache_root(options.cache_dir).resolve())
    if sandbox.why_none:
        plan.add_note(f"The repro ran with your rights, since no sandbox can be used here: {sandbox.why_none}.")
    return sandbox


def _gpu_leases(plan: Plan, lock_folders: list[Path]) -> GpuLeases:
    gpus, per_run, jobs = plan.session.gpu_names, plan.options.gpus, plan.options.jobs
    if per_run is None:
        per_run = len(gpus) if plan.repro and plan.repro.may_use_several_gpus and not jobs else 1
    leases = GpuLeases(gpus, per_run, lock_folders)
    if leases.runs_at_once and (jobs or 1) > leases.runs_at_once:
        plan.add_note(f"With {count(len(gpus), 'GPU')}, --jobs {jobs} came to {leases.runs_at_once} at a time.")
    return leases


@contextlib.contextmanager
def _model_downloads(parent: Path) -> Iterator[Path]:
    """Caches for model hubs. They last for one job, because a repro can write there and no other may trust them."""
    folder = Path(tempfile.mkdtemp(prefix="downloads", dir=parent))
    try:
        for hub in ("hub", "huggingface"):
            (folder / hub).mkdir()
        yield folder
    finally:
        remove_tree(folder)
