"""Reads the repro and the options into a `Request`, and checks them as far as possible without the network."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from bisectbot.builds.points import parse_point
from bisectbot.builds.repro_requirements import is_held
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError, MissingResource
from bisectbot.failures.printed_lines import read_lines
from bisectbot.options import Options, gather
from bisectbot.repro.project import Project, read_project
from bisectbot.repro.repro import Repro, load_repro
from bisectbot.repro.source import Header, read_header, read_source
from bisectbot.stacks import Stacks, default_lead, same_import_name
from bisectbot.system.pythons import Inherited, Python
from bisectbot.text import count, quote


@dataclass(frozen=True)
class Request:
    options: Options
    header: Header
    repro: Repro | None
    stacks: Stacks
    lead: str
    """The package whose builds are searched."""
    python: Python | None
    inherited: Inherited | None
    requirements: tuple[Requirement, ...]
    """From `--with`, the header, and the extras of `--package`."""
    project: Project | None
    """With --by-date, what the command's folder declares. Its requirements are among the others."""
    reload_repro: Callable[[Collection[str]], Repro | None]
    """Reads the repro again, given all the modules that come from the venv and not from its own folder."""

    @property
    def lead_is_held(self) -> bool:
        return any(wanted.name == self.lead and is_held(wanted) for wanted in self.options.with_)


def read_request(file: str | os.PathLike[str] | None, given: Mapping[str, object], session: Session) -> Request:
    path, test_selector = split_test_id(file)
    source = read_source(path) if path else ""
    header = read_header(source, str(path))
    options = gather(given, header.options)
    ends = [parse_point(text) for text in (options.good, options.bad) if text]
    if any(point.is_git_ref for point in ends) and not options.scan:
        options = replace(options, commits=True)
    stacks, python = session.load_stacks(options.envs), _python(options, session)
    package = (options.package or "").partition("[")[0]

    load = partial(load_repro, path, source, test_selector, options, python=python.path if python else None)
    installed_modules = stack_modules(stacks)
    if package and options.cmd:  # Guessing the package's module avoids reading all of its source in a checkout.
        installed_modules.add(package.removesuffix("-nightly").replace("-", "_"))
    repro = load(installed_modules) if path or options.cmd else None

    def reload_repro(modules: Collection[str]) -> Repro | None:
        is_one_file = not repro or (repro.script and not repro.script.siblings and not repro.command)
        return repro if is_one_file or set(modules) == installed_modules else load(modules)

    imports = tuple(repro.imports) if repro else ()
    inherited = session.inherit_from(options.inherit, imports) if options.inherit else None
    inherited_names = list(inherited.packages) if inherited else []
    given_names = [wanted.name for wanted in options.with_]
    from_header = [wanted for wanted in header.dependencies if wanted.name not in given_names]
    if project := read_project(repro.folder.path) if options.by_date and repro and repro.folder else None:
        stated = {*given_names, *(wanted.name for wanted in from_header)}
        from_header += [wanted for wanted in project.requirements if wanted.name not in stated]
        header = replace(header, requires_python=header.requires_python & project.requires_python)
        if (project.folder / "src").is_dir():  # The project itself is not installed.
            options = replace(options, env=tuple({"PYTHONPATH": "src", **dict(options.env)}.items()))
    names = [*given_names, *(wanted.name for wanted in from_header), *inherited_names]
    lead = package or default_lead(stacks, imports, names)
    # A header's dependency on torch-tensorrt only says that the script imports it, so --package may choose the other.
    from_header = [wanted for wanted in from_header if wanted.name not in same_import_name(stacks, lead)]
    requirements = [*options.with_, *from_header]
    _refuse_two_of_one_module(stacks, [lead, *(wanted.name for wanted in requirements)], inherited_names)
    if options.package and "[" in options.package:
        requirements.append(Requirement(options.package))
    return Request(options, header, repro, stacks, lead, python, inherited, tuple(requirements), project, reload_repro)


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


def check_runnable(request: Request, session: Session) -> None:
    if not request.repro:
        raise InputError("Give a script to run, or --cmd COMMAND.")
    for line in request.options.prints:
        if not read_lines(line):
            raise InputError(f"--prints leaves out warnings and log lines such as {quote(line)}. Use --fail-on.")
    if (wanted := request.options.gpus or 0) > (have := len(session.gpu_names)):
        raise MissingResource(
            f"The repro needs {count(wanted, 'GPU')} for each run, and this machine offers {have or 'none'}."
        )


def stack_modules(stacks: Stacks) -> set[str]:
    return {module for stack in stacks.values() for module in stack.imports}


def split_test_id(repro: str | os.PathLike[str] | None) -> tuple[Path | None, str]:
    """Splits `test_x.py::test_y` into the file and `::test_y`."""
    if repro is None:
        return None, ""
    file, colons, rest = str(repro).partition(".py::")
    return (Path(f"{file}.py"), f"::{rest}") if colons and not os.access(repro, os.F_OK) else (Path(repro), "")


def _python(options: Options, session: Session) -> Python | None:
    requested = session.find_python(options.python, options.offline) if options.python else None
    inherited = session.inherit_from(options.inherit, ()).python if options.inherit else None
    if inherited and requested and str(inherited) != str(requested):
        raise InputError(f"Python {requested} was asked for, but the interpreter to inherit from is {inherited}.")
    return inherited or requested
