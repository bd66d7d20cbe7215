"""Sets up a job's runner: its sandbox, its run log, its venvs and its GPUs."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bisectbot.builds.pairing import Pairer
from bisectbot.commands.setup.plan import Plan
from bisectbot.environments.resolve import Resolver
from bisectbot.evaluation.prepare import EnvironmentPreparer
from bisectbot.runner.capacity import Capacity
from bisectbot.runner.launcher import Launcher
from bisectbot.runner.run_log import RunLogs
from bisectbot.runner.runner import Runner
from bisectbot.runner.variables import inherited_variables, withheld_variables
from bisectbot.sandbox.detect import Sandbox
from bisectbot.system.files import cache_root, remove_tree
from bisectbot.system.gpu_leases import GpuLeases
from bisectbot.system.process import free_memory
from bisectbot.text import listing, quote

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
    if _has_several_jobs(plan) and not sandbox.isolates_runs(options.allow_network):
        plan.add_note("Nothing keeps concurrent runs apart here. If they share a file or a port, use --jobs 1.")
    venvs = plan.session.venv_pool(options, inherited)
    with _model_downloads(venvs.uv.work) if options.allow_network else contextlib.nullcontext() as downloads:
        launcher = Launcher(
            installed=plan.installed_modules,
            inherited=inherited,
            pattern=options.output_pattern,
            sandbox=sandbox,
            downloads=downloads,
            host_variables=host_variables,
            scratch=plan.session.scratch,
        )
        runner = Runner(
            venvs=venvs,
            launcher=launcher,
            logs=RunLogs(cache / "runs", _run_conditions(plan, pairer, sandbox), host_variables, options.fresh),
            capacity=_capacity(plan, sandbox, [cache, plan.session.scratch.parent]),
            memory_limit=options.memory_limit,
            process_limit=options.process_limit,
            runs_alone=bool(options.metric),
            warms_up=bool(options.metric or options.timeout),
        )
        try:
            yield EnvironmentPreparer(runner, Resolver(venvs.uv, pairer), repro, variables)
        finally:
            runner.cancelled.set()


def note_if_fewer_jobs_fitted(plan: Plan, capacity: Capacity) -> None:
    if _has_several_jobs(plan) and (fit := capacity.runs_at_once) != plan.options.jobs:
        reason = capacity.alone_because or "no more fit on the GPUs"
        plan.add_note(f"--jobs {plan.options.jobs} came to {fit} at a time, because {reason}.")


def _run_conditions(plan: Plan, pairer: Pairer, sandbox: Sandbox) -> dict[str, object]:
    """All that could change a verdict, other than the trial. These names are hashed into the run log's folder name."""
    options, inherited = plan.options, plan.request.inherited
    only_when_set = {
        "sandbox": sandbox.confines and [sandbox.name, options.allow_network, options.process_limit],
        # Stored logs were keyed by this condition, which is wider than `not isolates_runs`.
        "mingled": _has_several_jobs(plan) and (sandbox.name != "bwrap" or options.allow_network),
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


def _has_several_jobs(plan: Plan) -> bool:
    return (plan.options.jobs or 1) > 1 and not plan.options.metric


def _choose_sandbox(plan: Plan) -> Sandbox:
    options = plan.options
    name = options.sandbox or ("auto" if options.untrusted else "none")
    sandbox = plan.session.choose_sandbox(name, options.untrusted, cache_root(options.cache_dir).resolve())
    if sandbox.why_none:
        plan.add_note(f"The repro ran with your rights, since no sandbox can be used here: {sandbox.why_none}.")
    return sandbox


def _capacity(plan: Plan, sandbox: Sandbox, lock_folders: list[Path]) -> Capacity:
    options, gpus, per_run = plan.options, plan.session.gpu_names, plan.options.gpus
    wants_all = per_run is None and not options.jobs and plan.repro and plan.repro.may_use_several_gpus
    if per_run is None:
        per_run = len(gpus) if wants_all else 1
    isolated = sandbox.isolates_runs(options.allow_network)
    may_be_parallel = options.jobs > 1 if options.jobs else isolated
    shares_gpus = may_be_parallel and per_run == 1 and not wants_all and not options.metric
    leases = GpuLeases(gpus, per_run, lock_folders, watches_memory=shares_gpus)
    return Capacity(leases, options.jobs, _SHARE_OF_FREE_MEMORY * free_memory(), isolated)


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
