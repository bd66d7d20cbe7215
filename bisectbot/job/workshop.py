"""Setting up all that a job runs with: the sandbox, the log, the stock of venvs and the GPUs."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bisectbot.builds.pairing import Pairer
from bisectbot.commands.plan import Plan
from bisectbot.commands.request import usable_gpus
from bisectbot.environments.pool import VenvPool, open_venv_pool
from bisectbot.environments.resolve import Resolver
from bisectbot.job.trials import Workshop
from bisectbot.runner.gpu_leases import GpuLeases
from bisectbot.runner.launcher import Launcher, site_files
from bisectbot.runner.run_log import RunLog
from bisectbot.runner.runner import Runner
from bisectbot.runner.variables import inherited_variables, relevant_variables, withheld_variables
from bisectbot.sandbox.detect import Sandbox, choose_sandbox
from bisectbot.system.files import cache_root, remove_tree, temporary_folder
from bisectbot.system.process import free_memory
from bisectbot.text import count, listing, quote

_MEMORY_SHARE = 0.8


@contextlib.contextmanager
def open_workshop(plan: Plan, pairer: Pairer) -> Iterator[Workshop]:
    options, repro, commons = plan.options, plan.script, plan.commons
    assert repro
    cache, temporary = cache_root(options.cache_dir).resolve(), Path(tempfile.gettempdir()).resolve()
    sandbox = _sandbox(plan, cache)
    passed = inherited_variables(sandbox.confines, options.allow_network)
    if sandbox.confines and (kept_out := withheld_variables({**passed, **dict(options.env)}, repro.mentions)):
        plan.note(f"The sandbox kept {listing(map(quote, kept_out))} from the repro. --env passes a variable in.")
    if _mingled(plan, sandbox):
        plan.note(
            "Runs went side by side with nothing to keep them apart. If they share a file or a port, use --jobs 1."
        )
    log = RunLog(cache / "runs", _experiment(plan, pairer, sandbox, passed), options.fresh)
    scratch = commons.once("scratch", lambda: commons.enter_context(temporary_folder(temporary)))
    stock = _stock(plan, cache)
    with _downloads(stock, options.allow_network) as downloads:
        launcher = Launcher(
            repro=repro,
            installed=plan.installed_modules,
            inherited=plan.request.inherited,
            pattern=options.fail_on or options.metric,
            sandbox=sandbox,
            tasks=options.process_limit * (options.jobs or 1),
            downloads=downloads,
            passed=passed,
            asked=dict(options.env),
            scratch=scratch,
            keep=log.keep_output,
        )
        memory = options.memory_limit or _MEMORY_SHARE * free_memory()
        timed, leases = bool(options.metric), _leases(plan, [cache, temporary])
        lab = Runner(
            stock, launcher, log, leases, memory, bool(options.memory_limit), timed, timed or bool(options.timeout)
        )
        try:
            yield Workshop(lab, Resolver(stock.uv, pairer), dict(pairer.needs.inherited))
        finally:
            lab.stop.set()


def _experiment(plan: Plan, pairer: Pairer, sandbox: Sandbox, passed: Mapping[str, str]) -> dict[str, object]:
    """All that could change a verdict, other than the venv. The points are not part of it."""
    options, repro, inherited = plan.options, plan.script, plan.request.inherited
    assert repro
    # These count only when set, so that the keys of runs made without them stay as they are.
    optional = {
        "env": sorted(options.env),
        "sandbox": sandbox.confines and [sandbox.name, options.allow_network, options.process_limit],
        "mingled": _mingled(plan, sandbox),
        "lent": options.gpus is not None and [options.gpus],
    }
    return {
        **repro.identity,
        "bug": [options.fail_on and options.fail_on.pattern, options.metric and options.metric.pattern],
        "judging": [options.any_failure, options.steady, options.timeout, options.memory_limit],
        "wanted": [options.cuda, sorted(map(str, pairer.needs.requirements))],
        "gpus": list(map(str, pairer.preference.gpus)),
        "variables": relevant_variables(passed, repro.mentions),
        "inherited": inherited and [inherited.sites, inherited.packages],
        **{key: value for key, value in optional.items() if value},
    }


def _mingled(plan: Plan, sandbox: Sandbox) -> bool:
    options = plan.options
    return (options.jobs or 1) > 1 and not options.metric and not sandbox.isolates_runs(options.allow_network)


def _sandbox(plan: Plan, cache: Path) -> Sandbox:
    insist = plan.options.untrusted
    asked = plan.options.sandbox or ("auto" if insist else "none")
    sandbox = plan.commons.once(("sandbox", asked, insist, cache), lambda: choose_sandbox(asked, insist, cache))
    if sandbox.why_none:
        plan.note(f"The repro ran with your rights, since no sandbox can be used here: {sandbox.why_none}.")
    return sandbox


def _stock(plan: Plan, cache: Path) -> VenvPool:
    options, index, inherited = plan.options, plan.catalog.pypi_url, plan.request.inherited
    key = ("stock", cache, options.cache_limit, index, options.find_links, options.inherit)
    return plan.commons.once(
        key, lambda: plan.commons.enter_context(open_venv_pool(options, index, inherited, site_files()))
    )


def _leases(plan: Plan, folders: list[Path]) -> GpuLeases:
    devices, each = usable_gpus(plan.commons), plan.options.gpus
    assert plan.script
    if each is None:
        each = len(devices) if plan.script.may_use_several_gpus and not plan.options.jobs else 1
    leases = GpuLeases(devices, each, folders)
    if leases.lanes and (plan.options.jobs or 1) > leases.lanes:
        plan.note(f"With {count(len(devices), 'GPU')}, --jobs {plan.options.jobs} came to {leases.lanes} at a time.")
    return leases


@contextlib.contextmanager
def _downloads(stock: VenvPool, network: bool) -> Iterator[Path | None]:
    """Model hubs' caches that last for this job alone: a repro can write there, so no other may trust them."""
    if not network:
        yield None
        return
    folder = Path(tempfile.mkdtemp(prefix="downloads", dir=stock.uv.work))
    try:
        for hub in ("hub", "huggingface"):
            (folder / hub).mkdir()
        yield folder
    finally:
        remove_tree(folder)
