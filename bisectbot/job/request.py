"""What the user asked for, checked as far as it can be without the network."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from bisectbot.errors import InputError
from bisectbot.machine.pythons import Inherited, Python, find_python, inherit_from
from bisectbot.options import Options, gather
from bisectbot.repro.header import Header, read_header
from bisectbot.repro.script import Script, load_script
from bisectbot.repro.source import read_source
from bisectbot.timeline.needs import is_held
from bisectbot.timeline.points import parse_point
from bisectbot.timeline.stacks import Stacks, default_lead, load_stacks


@dataclass(frozen=True)
class Request:
    options: Options
    header: Header
    script: Script | None
    stacks: Stacks
    lead: str
    python: Python | None
    inherited: Inherited | None
    stated: tuple[Requirement, ...]
    """From `--with`, the header, and the extras of `--package`."""

    def with_modules(self, installed: Collection[str]) -> Script | None:
        """The repro read again, now that more modules are known to come from the venv."""
        if not self.script or not self.script.siblings:
            return self.script
        return load_script(self.script.path, self.script.source, installed, self.python.path if self.python else None)


def read_request(repro: str | os.PathLike[str] | None, given: Mapping[str, object]) -> Request:
    path = None if repro is None else Path(repro)
    source = read_source(path) if path else ""
    header = read_header(source, str(path))
    options = gather(given, header.options)
    for text in filter(None, (options.good, options.bad)):
        parse_point(text)
    stacks = load_stacks(options.envs)
    python = find_python(options.python, options.offline) if options.python else None
    base = inherit_from(options.inherit).python if options.inherit else None
    if base and python and str(base) != str(python):
        raise InputError(f"Python {python} was asked for, but the interpreter to inherit from is {base}.")
    python = base or python
    script = load_script(path, source, stack_modules(stacks), python.path if python else None) if path else None
    imports = script.imports if script else {}
    lead = (options.package or "").partition("[")[0] or default_lead(stacks, imports)
    if any(wanted.name == lead and is_held(wanted) for wanted in options.with_):
        raise InputError(f"{lead} is the package being searched, so it cannot be held. Name another with --package.")
    inherited = inherit_from(options.inherit, imports) if options.inherit else None
    given_names = {wanted.name for wanted in options.with_}
    stated = [*options.with_, *(one for one in header.dependencies if one.name not in given_names)]
    stated += [Requirement(options.package)] if options.package and "[" in options.package else []
    return Request(options, header, script, stacks, lead, python, inherited, tuple(stated))


def stack_modules(stacks: Stacks) -> set[str]:
    return {module for stack in stacks.values() for module in stack.imports}
