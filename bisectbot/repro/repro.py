"""What is run on each build: a script or a command, with the step before it and the files that it needs."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisectbot.errors import InputError
from bisectbot.options import Options
from bisectbot.repro.command import Survey, check_test_files, is_test_file, program_of, words_of
from bisectbot.repro.folder import Folder, read_folder
from bisectbot.repro.script import Script, load_script
from bisectbot.system.files import cache_root

_SEVERAL_GPUS = re.compile(r"cuda:[1-9]|device_count|set_device|torchrun|distributed|DataParallel|device_map|nproc")


@dataclass(frozen=True)
class Staged:
    command: Sequence[str]
    cwd: Path
    by_shell: bool = False
    setup: Sequence[str] = ()
    readable: Sequence[Path] = ()


@dataclass(frozen=True)
class Repro:
    script: Script | None
    command: str | None
    """None when the script is run as it is."""
    args: tuple[str, ...]
    setup: str | None
    folder: Folder | None
    data: tuple[Path, ...]
    imports: Mapping[str, bool]
    """Third-party modules, and whether each is needed."""
    texts: tuple[str, ...]
    """All of its code that could be found."""

    @property
    def identity(self) -> dict[str, object]:
        """Its part of a stored run's key. What a plain script lacks is left out, so that old keys hold."""
        script = self.script and [self.script.digest, self.script.path.name, self.args]
        more = {
            "command": self.command and [self.command, self.args],
            "setup": self.setup,
            "folder": self.folder and self.folder.digest,
            "data": [[str(path), _stamp(path)] for path in self.data],
        }
        return {"script": script} | {key: value for key, value in more.items() if value}

    def mentions(self, word: str) -> bool:
        return any(form in text for text in self.texts for form in (f'"{word}"', f"'{word}'"))

    @cached_property
    def may_use_several_gpus(self) -> bool:
        return any(map(_SEVERAL_GPUS.search, self.texts))

    def stage(self, root: Path, python: Path, installed: Collection[str], confined: bool) -> Staged:
        """Lay it out in `root`'s empty `src` and `cwd`."""
        readable = [*self.data, *(path.resolve() for path in self.data)]
        copy = self.script.stage(root / "src", installed, confined) if self.script else None
        if self.folder:
            cwd, origin = root / "cwd", self.folder.path
            readable += self.folder.stage(cwd, confined)
        elif self.script and (self.command or self.setup):
            cwd, origin = root / "src", self.script.path.parent
        else:
            cwd, origin = root / "cwd", None
        for path in self.data:
            inside = self.folder and path.resolve().is_relative_to(self.folder.path)
            in_place = [cwd / path.resolve().relative_to(self.folder.path)] if self.folder and inside else []
            for link in (*in_place, cwd / path.name, root / "src" / path.name):
                if link.parent.is_dir() and link.parent.resolve().is_relative_to(root) and not os.path.lexists(link):
                    link.symlink_to(path)

        def by_shell(text: str) -> list[str]:
            moved = (
                re.sub(rf"(?<![\w./-]){re.escape(str(origin))}(?![\w.-])", lambda _: str(cwd), text) if origin else text
            )
            return [shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh", "-c", moved]

        setup = by_shell(self.setup) if self.setup else ()
        if self.command:
            return Staged(by_shell(f"{self.command} {shlex.join(self.args)}".strip()), cwd, True, setup, readable)
        return Staged([str(python), str(copy), *self.args], cwd, False, setup, readable)

    def programs(self) -> list[str]:
        return [name for text in (self.setup, self.command) if text and (name := program_of(text))]


def load_repro(
    path: Path | None, source: str, selector: str, options: Options, installed: Collection[str], python: Path | None
) -> Repro:
    """`selector` is what followed the file's name in a pytest id."""
    for flag, text in (("--cmd", options.cmd), ("--setup", options.setup)):
        words_of(text or "", flag)
    command, where = options.cmd, options.dir or (None if path else _here())
    folder = (
        read_folder(where, [one.resolve() for one in (cache_root(options.cache_dir), *options.data)]) if where else None
    )
    if path and not command and (selector or is_test_file(path.name, source)):
        inside = folder and path.resolve().is_relative_to(folder.path)
        name = str(path.resolve().relative_to(folder.path)) if folder and inside else path.resolve().name
        command, folder = f"pytest {shlex.quote(name + selector)}", folder if inside else None
    home = folder.path if folder else path.resolve().parent if path else Path.cwd()
    survey, commands = Survey(home, installed), [*filter(None, (options.setup, command))]
    for text in commands:
        survey.command(text, home)
    if command and not options.setup:
        check_test_files(command, home)
    script = None
    if path and not (command and folder):
        named = {} if folder else {str(file.relative_to(home)): text for file, text in survey.texts.items()}
        script = load_script(path, source, installed, python, commands, named)
    imports = dict(survey.imports)
    for module, needed in script.imports.items() if script else ():
        imports[module] = imports.get(module, False) or needed
    texts = (*commands, *survey.texts.values(), source, *(script.siblings.values() if script else ()))
    return Repro(script, command, options.args, options.setup, folder, options.data, imports, texts)


def _here() -> Path:
    if Path.home().is_relative_to(Path.cwd()):
        raise InputError(f"--cmd would run in a copy of all of {Path.cwd()}. Name the folder that it needs with --dir.")
    return Path.cwd()


def _stamp(path: Path) -> list[int]:
    """Changes when a file under `path` does."""
    files = (
        [path] if not path.is_dir() else [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    )
    facts = [file.stat() for file in files if os.access(file, os.F_OK)]
    return [len(facts), sum(one.st_size for one in facts), sum(one.st_mtime_ns for one in facts)]
