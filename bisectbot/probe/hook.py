"""Copied into each venv, where it notes the exception that ends a process.

It is loaded by a .pth file, so the script still runs as `python script.py`, and the hook survives an exec.
Until something fails it imports only what the interpreter has already loaded.
"""

import os
import sys

REPORT_VARIABLE = "_BISECTBOT_REPORT"
_MAX_MESSAGE = 20_000


def _link(error: BaseException, implicit: bool) -> "dict[str, object]":
    frames = []
    step = error.__traceback__
    while step:
        frames.append([step.tb_frame.f_code.co_filename, step.tb_lineno or 0, step.tb_frame.f_code.co_name])
        step = step.tb_next
    try:
        message = str(error)
    except Exception:
        message = ""
    if len(message) > _MAX_MESSAGE:
        message = message[: _MAX_MESSAGE // 2] + "\n...\n" + message[-_MAX_MESSAGE // 2 :]
    kept = frames[:20] + frames[20:][-20:]
    return {"type": type(error).__name__, "message": message, "frames": kept, "implicit": implicit}


def _chain(error: "BaseException | None") -> "list[dict[str, object]]":
    links: list[dict[str, object]] = []
    implicit = False
    while error is not None and len(links) < 8:
        links.append(_link(error, implicit))
        members = error.args[1] if "ExceptionGroup" in type(error).__name__ and error.args[1:] else [None]
        named = (error.__dict__.get("inner_exception"), error.__cause__, members[0])
        inner = next((one for one in named if isinstance(one, BaseException)), None)
        implicit = inner is None
        error = error.__context__ if implicit else inner
    return links


def _note(links: "list[dict[str, object]]") -> None:
    import json

    try:
        with open(os.environ[REPORT_VARIABLE], "a") as report:
            report.write(json.dumps({"pid": os.getpid(), "chain": links}) + "\n")
    except (OSError, KeyError):
        pass


def install() -> None:
    show, leave = sys.excepthook, sys.exit
    if leave.__module__ == __name__:  # A .pth file is read twice where lib64 is a link to lib.
        return

    def excepthook(kind: "type[BaseException]", error: BaseException, trace: object) -> None:
        _note(_chain(error))
        show(kind, error, error.__traceback__)

    def exit(code: "str | int | None" = None) -> None:
        if code:
            caller = sys._getframe(1)
            frames = [[caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name]]
            message = "" if isinstance(code, int) else str(code)[:_MAX_MESSAGE]
            own: dict[str, object] = {"type": "SystemExit", "message": message, "frames": frames}
            _note([own, *_chain(sys.exc_info()[1])])
        leave(code)

    sys.excepthook = excepthook
    sys.exit = exit  # type: ignore[assignment]
