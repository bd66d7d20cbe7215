"""Copied into each venv, where it notes the exception that ends a process, and what it imported.

It is loaded by a .pth file, so the script still runs as `python script.py`, and the hook survives an exec.
Until something fails it imports only what is built into the interpreter.
"""

import atexit
import os
import sys

REPORT_VARIABLE = "_BISECTBOT_REPORT"
MODULES_VARIABLE = "_BISECTBOT_MODULES"
IMPORTED_SUFFIX, IMPORTED_BYTES = ".imported", 4_000_000
_MAX_MESSAGE = 20_000
_REPORT = os.environ.get(REPORT_VARIABLE, os.devnull)  # Read now: a test may clear the environment.
_SITE = os.path.dirname(__file__) + "/"
_PATH_FINDER = sys.modules["_frozen_importlib_external"].PathFinder
_STACK = os.environ.get(MODULES_VARIABLE, "").split(",")


def _link(error: BaseException, implicit: bool, start: str, longest: int) -> "dict[str, object]":
    frames = []
    step = error.__traceback__
    while step:
        frames.append([step.tb_frame.f_code.co_filename, step.tb_lineno or 0, step.tb_frame.f_code.co_name])
        step = step.tb_next
    try:
        message = str(error)
    except Exception:
        message = ""
    if len(message) > longest:
        message = message[: longest // 2] + "\n...\n" + message[-longest // 2 :]
    frames = frames[next((place for place, frame in enumerate(frames) if str(frame[0]).endswith(start)), 0) :]
    kept = frames[:20] + frames[20:][-20:]
    return {"type": type(error).__name__, "message": message, "frames": kept, "implicit": implicit}


def chain(error: "BaseException | None", start: str = "", longest: int = _MAX_MESSAGE) -> "list[dict[str, object]]":
    """Frames before the first in the file `start` are a test runner's, and are left out."""
    links: list[dict[str, object]] = []
    implicit = False
    while error is not None and len(links) < 8:
        links.append(_link(error, implicit, start, longest))
        members = error.args[1] if "ExceptionGroup" in type(error).__name__ and error.args[1:] else [None]
        named = (error.__dict__.get("inner_exception"), error.__cause__, members[0])
        inner = next((one for one in named if isinstance(one, BaseException)), None)
        implicit = inner is None
        error = error.__context__ if implicit else inner
    return links


def note(record: "dict[str, object]") -> None:
    import json

    _append("", json.dumps({"pid": os.getpid(), **record}) + "\n")


def _append(suffix: str, text: str) -> None:
    try:
        with open(_REPORT + suffix, "ab", buffering=0) as report:
            if not suffix or report.tell() < IMPORTED_BYTES // 2:
                report.write(text.encode(errors="replace"))
    except OSError:
        pass


def _note_imports() -> None:
    """A module whose import failed is not in `sys.modules`."""
    modules = {name: module for name, module in list(sys.modules.items()) if issubclass(type(module), type(sys))}
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules.values())
    own = [file[len(_SITE) :] for file in files if isinstance(file, str) and file.startswith(_SITE)]
    if len(own) > 1 or any(name in modules for name in _STACK):
        _append(IMPORTED_SUFFIX, "".join(f"{name}\n" for name in [*own, *filter(modules.__contains__, _STACK)]))


class _WheelsFirst:
    """Finds the stack's modules in site-packages, whatever source folder comes first on the path.

    It also sees unittest being imported, which is the moment to start noting its results.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name == "unittest.runner" and "unittest.result" in sys.modules:
            __import__("_bisectbot_unittest").watch(sys.modules["unittest.result"].TestResult)
        if name not in _STACK:
            return None
        sites = [entry for entry in sys.path if str(entry).endswith(("site-packages", "dist-packages"))]
        spec = _PATH_FINDER.find_spec(name, [_SITE[:-1], *sites])
        return spec if spec and spec.origin else None


def _name_the_user() -> None:
    """torch_tensorrt looks its user up on import. A sandbox's spare user, or a container's, is not in /etc/passwd."""
    import pwd

    look_up, uid = pwd.getpwuid, os.getuid()
    try:
        look_up(uid)
    except KeyError:
        entry = pwd.struct_passwd(("repro", "x", uid, os.getgid(), "", os.environ.get("HOME", "/tmp"), "/bin/sh"))
        pwd.getpwuid = lambda asked: entry if asked == uid else look_up(asked)


def install() -> None:
    show, leave = sys.excepthook, sys.exit
    if leave.__module__ == __name__:  # A .pth file is read twice where lib64 is a link to lib.
        return

    def excepthook(kind: "type[BaseException]", error: BaseException, trace: object) -> None:
        note({"chain": chain(error)})
        show(kind, error, error.__traceback__)

    def exit(code: "str | int | None" = None) -> None:
        if code:
            caller = sys._getframe(1)
            frames = [[caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name]]
            message = "" if isinstance(code, int) else str(code)[:_MAX_MESSAGE]
            own: dict[str, object] = {"type": "SystemExit", "message": message, "frames": frames}
            note({"chain": [own, *chain(sys.exc_info()[1])]})
        leave(code)

    # Just ahead of the finder that reads the path, so that other import hooks keep their turn.
    sys.meta_path.insert(sys.meta_path.index(_PATH_FINDER), _WheelsFirst)  # type: ignore[arg-type]
    _name_the_user()
    atexit.register(_note_imports)
    sys.excepthook = excepthook
    sys.exit = exit  # type: ignore[assignment]
