"""What the user asked for, checked as far as it can be without the network."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from bisectbot.builds.points import parse_point
from bisectbot.builds.requirements import is_held
from bisectbot.commands.session import Session
from bisectbot.errors import InputError, MissingResource
from bisectbot.options import Options, gather
from bisectbot.repro.header import Header, read_header
from bisectbot.repro.repro import Repro, load_repro
from bisectbot.repro.source import read_source
from bisectbot.stacks import Stacks, default_lead, load_stacks, same_import_name
from bisectbot.system.gpu import gpu_names, visible_gpus
from bisectbot.system.pythons import Inherited, Python, find_python, inherit_from
from bisectbot.text import count


@dataclass(frozen=True)
class Request:
    options: Options
    header: Header
    script: Repro | None
    stacks: Stacks
    lead: str
    python: Python | None
    inherited: Inherited | None
    stated: tuple[Requirement, ...]
    """From `--with`, the header, and the extras of `--package`."""
    with_modules: Callable[[Collection[str]], Repro | None]
    """Reads the repro again, once more modules are known to come from the venv."""


def read_request(repro: str | os.PathLike[str] | None, given: Mapping[str, object], commons: Session) -> Request:
    path, selector = split_test_id(repro)
    source = read_source(path) if path else ""
    header = read_header(source, str(path))
    options = gather(given, header.options)
    ends = [parse_point(text) for text in (options.good, options.bad) if text]
    if any(point.is_git_ref for point in ends) and not options.scan:
        options = replace(options, commits=True)
    stacks = commons.once(("stacks", options.envs), lambda: load_stacks(options.envs))
    python = _python(options, commons)
    load = partial(load_repro, path, source, selector, options, python=python.path if python else None)
    named = (options.package or "").partition("[")[0]
    # A likely name for the lead's module spares reading all of its source in a checkout.
    likely = stack_modules(stacks) | (
        {named.removesuffix("-nightly").replace("-", "_")} if named and options.cmd else set()
    )
    script = load(likely) if path or options.cmd else None
    imports = tuple(script.imports) if script else ()
    given_names = {wanted.name for wanted in options.with_}
    stated = [*options.with_, *(one for one in header.dependencies if one.name not in given_names)]
    inherited = _inherited(options, imports, commons)
    inherited_names = list(inherited.packages) if inherited else []
    lead = named or default_lead(stacks, imports, [*(wanted.name for wanted in stated), *inherited_names])
    if any(wanted.name == lead and is_held(wanted) for wanted in options.with_):
        raise InputError(f"{lead} is the package being searched, so it cannot be held. Name another with --package.")
    # A header's dependency on torch-tensorrt only says that the script imports it, so --package may choose the other.
    stated = [one for one in stated if one.name in given_names or one.name not in same_import_name(stacks, lead)]
    _refuse_two_of_one_module(stacks, [lead, *(wanted.name for wanted in stated)], inherited_names)
    stated += [Requirement(options.package)] if options.package and "[" in options.package else []

    def with_modules(installed: Collection[str]) -> Repro | None:
        plain = not script or (script.script and not script.script.siblings and not script.command)
        return script if plain or set(installed) == likely else load(installed)

    return Request(options, header, script, stacks, lead, python, inherited, tuple(stated), with_modules)


def _refuse_two_of_one_module(stacks: Stacks, wanted: Sequence[str], inherited: Sequence[str]) -> None:
    """Even under an inherited copy, Torch-TensorRT picks its TensorRT by the distributions that it can see."""
    for name in wanted:
        for other in same_import_name(stacks, name):
            if other in (*wanted, *inherited):
                way_out = "Ask for only one" if other in wanted else f"Uninstall {other} from the inherited interpreter"
                raise InputError(
                    f"{name} and {other} are both imported as {stacks[name].imports[0]}, so they cannot share a venv. "
                    f"{way_out}, or search the other with --package {other}."
                )


def check_runnable(request: Request, commons: Session) -> None:
    if not request.script:
        raise InputError("Give a script to run, or --cmd COMMAND.")
    if (wanted := request.options.gpus or 0) > (have := len(usable_gpus(commons))):
        raise MissingResource(
            f"The repro needs {count(wanted, 'GPU')} for each run, and this machine offers {have or 'none'}."
        )


def usable_gpus(commons: Session) -> dict[str, str]:
    return commons.once("GPU names", lambda: gpu_names(visible_gpus()))


def stack_modules(stacks: Stacks) -> set[str]:
    return {module for stack in stacks.values() for module in stack.imports}


def split_test_id(repro: str | os.PathLike[str] | None) -> tuple[Path | None, str]:
    if repro is None:
        return None, ""
    file, colons, rest = str(repro).partition(".py::")
    return (Path(f"{file}.py"), f"::{rest}") if colons and not os.access(repro, os.F_OK) else (Path(repro), "")


def _python(options: Options, commons: Session) -> Python | None:
    asked, offline = options.python, options.offline
    python = commons.once(("python", asked, offline), lambda: find_python(asked, offline) if asked else None)
    base = inherited.python if (inherited := _inherited(options, (), commons)) else None
    if base and python and str(base) != str(python):
        raise InputError(f"Python {python} was asked for, but the interpreter to inherit from is {base}.")
    return base or python


def _inherited(options: Options, modules: tuple[str, ...], commons: Session) -> Inherited | None:
    base = options.inherit
    return commons.once(("inherit", base, frozenset(modules)), lambda: inherit_from(base, modules)) if base else None
