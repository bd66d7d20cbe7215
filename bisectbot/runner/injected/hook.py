"""Runs inside the repro's process, and records the exception that ends it and the files that it imported.

It is copied into each venv and loaded by a .pth file, so the script still runs as `python script.py` and the hook
survives an exec. Until something fails it imports only what is built into the interpreter.
"""

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

REPORT_VARIABLE = "_BISECTBOT_REPORT"
MODULES_VARIABLE = "_BISECTBOT_MODULES"
STACK_SUFFIX = ".stack"
IMPORTED_SUFFIX, IMPORTED_BYTES = ".imported", 4_000_000
_MAX_MESSAGE, MAX_TEST_MESSAGE = 20_000, 3000
_REPORT = os.environ.get(REPORT_VARIABLE, os.devnull)  # Read now: a test may clear the environment.
_SITE = os.path.dirname(__file__) + "/"
_PATH_FINDER = sys.modules["_frozen_importlib_external"].PathFinder
_STACK_MODULES = os.environ.get(MODULES_VARIABLE, "").split(",")


def _describe_exception(error: BaseException, implicit: bool, test_file: str, max_message: int) -> "dict[str, object]":
    frames = []
    traceback = error.__traceback__
    while traceback:
        code = traceback.tb_frame.f_code
        frames.append([code.co_filename, traceback.tb_lineno or 0, code.co_name])
        traceback = traceback.tb_next
    try:
        message = str(error)
    except Exception:
        message = ""
    if len(message) > max_message:
        message = message[: max_message // 2] + "\n...\n" + message[-max_message // 2 :]
    first = next((index for index, frame in enumerate(frames) if str(frame[0]).endswith(test_file)), 0)
    frames = frames[first : first + 20] + frames[first + 20 :][-20:]
    return {"type": type(error).__name__, "message": message, "frames": frames, "implicit": implicit}


def exception_chain(error: "BaseException | None", test_file: "str | None" = None) -> "list[dict[str, object]]":
    """Describe `error` and its causes. Frames before the first in `test_file` are a test runner's, and are left out."""
    max_message = _MAX_MESSAGE if test_file is None else MAX_TEST_MESSAGE
    links: list[dict[str, object]] = []
    implicit = False
    while error is not None and len(links) < 8:
        links.append(_describe_exception(error, implicit, os.path.basename(test_file or ""), max_message))
        members = error.args[1] if "ExceptionGroup" in type(error).__name__ and error.args[1:] else [None]
        # torch._dynamo keeps a backend's error in `inner_exception`.
        causes = (error.__dict__.get("inner_exception"), error.__cause__, members[0])
        inner = next((cause for cause in causes if isinstance(cause, BaseException)), None)
        implicit = inner is None
        error = error.__context__ if implicit else inner
    return links


def write_record(record: "dict[str, object]") -> None:
    """Append a JSON line to the report, which `failures/tracebacks.py` reads."""
    import json

    _append("", json.dumps({"pid": os.getpid(), **record}) + "\n")


def _append(suffix: str, text: str) -> None:
    try:
        with open(_REPORT + suffix, "ab", buffering=0) as report:
            if not suffix or report.tell() < IMPORTED_BYTES // 2:
                report.write(text.encode(errors="replace"))
    except OSError:
        pass


def _record_imports() -> None:
    """Record the venv's files and the stack's modules that were imported. A failed import is not in `sys.modules`."""
    modules = {name: module for name, module in list(sys.modules.items()) if issubclass(type(module), type(sys))}
    # Ordinary attribute access would make a lazy module load itself.
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules.values())
    venv_files = [file[len(_SITE) :] for file in files if isinstance(file, str) and file.startswith(_SITE)]
    venv_files += getattr(sys.modules.get("_bisectbot_bytecode"), "uncompiled", [])
    stack_modules = [name for name in _STACK_MODULES if name in modules]
    if len(venv_files) > 1 or stack_modules:  # One of the files is always this hook.
        _append(IMPORTED_SUFFIX, "".join(f"{name}\n" for name in venv_files + stack_modules))


class _SitePackagesFinder:
    """Finds the stack's modules in site-packages, whatever source folder comes first on the path.

    It also sees unittest being imported, which is the moment to start recording its results.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> object:
        if name == "unittest.runner" and "unittest.result" in sys.modules:
            __import__("_bisectbot_unittest").patch_results(sys.modules["unittest.result"].TestResult)
        if name not in _STACK_MODULES:
            return None
        sites = [entry for entry in sys.path if str(entry).endswith(("site-packages", "dist-packages"))]
        spec = _PATH_FINDER.find_spec(name, [_SITE[:-1], *sites])
        return spec if spec and spec.origin else None


def _patch_getpwuid() -> None:
    """torch_tensorrt looks up its user on import, but a sandbox's or container's user may not be in /etc/passwd."""
    import pwd

    getpwuid, uid = pwd.getpwuid, os.getuid()
    try:
        getpwuid(uid)
    except KeyError:
        entry = pwd.struct_passwd(("repro", "x", uid, os.getgid(), "", os.environ.get("HOME", "/tmp"), "/bin/sh"))
        pwd.getpwuid = lambda requested: entry if requested == uid else getpwuid(requested)


def _dump_stack_on_request() -> None:
    """`system/process.py` sends this signal before it stops a run that timed out."""
    try:
        dumps = os.open(_REPORT + STACK_SUFFIX, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    except OSError:
        return
    faulthandler.register(_signal.SIGURG, dumps, all_threads=False)


def install() -> None:
    original_excepthook, original_exit = sys.excepthook, sys.exit
    if original_exit.__module__ == __name__:  # A .pth file is read twice where lib64 is a link to lib.
        return

    def excepthook(kind: "type[BaseException]", error: BaseException, trace: object) -> None:
        write_record({"chain": exception_chain(error)})
        original_excepthook(kind, error, error.__traceback__)

    def exit(code: "str | int | None" = None) -> None:
        if code:
            caller: FrameType | None = sys._getframe(1)
            frames: list[list[object]] = []
            while caller and len(frames) < 40:
                frames.insert(0, [caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name])
                caller = caller.f_back
            message = "" if isinstance(code, int) else str(code)[:_MAX_MESSAGE]
            system_exit: dict[str, object] = {"type": "SystemExit", "message": message, "frames": frames}
            write_record({"chain": [system_exit, *exception_chain(sys.exc_info()[1])]})
        original_exit(code)

    # It goes just before the standard path finder, so that other import hooks still come first.
    sys.meta_path.insert(sys.meta_path.index(_PATH_FINDER), _SitePackagesFinder)  # type: ignore[arg-type]
    _patch_getpwuid()
    if REPORT_VARIABLE in os.environ:
        _dump_stack_on_request()
    atexit.register(_record_imports)
    sys.excepthook = excepthook
    sys.exit = exit  # type: ignore[assignment]
