"""Recognises failures that the machine or the script causes and no build does, such as a missing GPU or file."""

import re
import signal
from collections.abc import Callable, Collection

from bisectbot.failures.run import Run
from bisectbot.text import quote

_NO_GPU = re.compile(
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|not compiled with CUDA"
    r"|libcuda\.so\S*: cannot open|CUDA (driver )?initialization fail|CUDA unknown error"
    r"|CUDA (is )?(not |un)available|(needs|requires) (a |an )?(CUDA|NVIDIA )?\s?(GPU|device)",
    re.IGNORECASE,
)
_EXHAUSTED = re.compile(
    r"address already in use|EADDRINUSE|out ?of ?memory|can(no|')t allocate memory|bad_alloc|_ALLOC_FAILED"
    r"|can't start new thread|Resource temporarily unavailable",
    re.IGNORECASE,
)
_TIMED_OUT = re.compile(r"timed? ?out", re.IGNORECASE)
_NO_NETWORK = re.compile(r"Temporary failure in name resolution|Name or service not known|Network is unreachable")
_NO_LIBRARY = re.compile(r"(lib[\w+-]+\.so[.\d]*): cannot open shared|Could not find (lib\S+\.so[.\d]*)")
_FILE_ERROR = re.compile(r"(No such file or directory|Read-only file system|Permission denied): ['\"](.+?)['\"]")
_HOME_FOLDER = re.compile(r"/(home|Users|root)(/|$)|[A-Za-z]:[\\/]")


def _error_text(run: Run) -> str:
    """Only the error is searched, because passing runs and unrelated failures print warnings in the same words."""
    if run.clean or run.stopped:
        return ""
    return "\n".join(raised.message for raised in run.chain) or run.tail[-500:]


def _error_matches(pattern: str) -> Callable[[Run], bool]:
    return lambda run: bool(re.search(pattern, _error_text(run)))


gpu_busy = _error_matches("busy or unavailable|uncorrectable ECC error|fallen off the bus|cudaErrorDevicesUnavailable")
out_of_gpu_memory = _error_matches("CUDA out of memory|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_lost_gpu = _error_matches("GPU is lost|CUDA unknown error|CUDA error: unknown error")
disk_full = _error_matches("No space left on device|Disk quota exceeded")
wrong_driver = _error_matches(
    "driver on your system is too old|CUDA driver version is insufficient|no kernel image is available"
    "|PTX was compiled with an unsupported toolchain"
)


def lacks_gpu(run: Run) -> bool:
    frames = run.chain[0].frames if run.chain else ()
    failed_own_check = bool(frames) and "cuda.is_available()" in frames[-1].guard
    return failed_own_check or bool(_NO_GPU.search(_error_text(run)))


def may_be_temporary(run: Run) -> bool:
    """A failure that a bug can cause, but that more often comes from what else the machine was doing."""
    out_of_memory = run.status == -signal.SIGKILL or any(raised.type == "MemoryError" for raised in run.chain)
    return out_of_memory or out_of_gpu_memory(run) or gpu_busy(run) or _lost_gpu(run)


def met_a_limit(run: Run) -> bool:
    """Whether it lacked something that other runs at the same time may have taken. It may have caught that error."""
    printed_it = (run.matches or not run.clean) and _EXHAUSTED.search(run.tail + _error_text(run))
    return bool(run.stopped or may_be_temporary(run) or printed_it)


def may_depend_on_load(run: Run, modules: Collection[str]) -> bool:
    """A check may be of the repro's speed. A failed import is not, nor any other error raised inside `modules`."""
    if not run.chain or not (error := run.chain[0]).frames or _TIMED_OUT.search(_error_text(run)):
        return True
    raised_inside = error.frames[-1].file.split("/")[0] in modules
    return error.type == "AssertionError" or not (raised_inside or error.type == "ImportError")


def missing_module(run: Run) -> str | None:
    """The top-level module whose absence stopped the run. An import error that the run caught does not count."""
    errors = [run.session.uncollected] if run.session and not run.clean else []
    for raised in run.chain:
        if raised.implicit and run.chain[0].type not in ("ImportError", "ModuleNotFoundError"):
            break
        errors.append(f"{raised.type}: {raised.message}")
    match = re.search(r"ModuleNotFoundError: No module named '(\w+)'", "\n".join(errors))
    return match[1] if match else None


def missing(run: Run) -> str | None:
    """What the script could not find, and the remedy. The text completes a sentence such as "It lacks ..."."""
    error = _error_text(run)
    if module := re.search(r"No module named '([\w.]+)'", error):
        return _module_advice(module[1])
    if library := _NO_LIBRARY.search(error):
        return f"the library {quote(library[1] or library[2])}"
    if file := _FILE_ERROR.search(error):
        return _file_advice(file[2], exists=file[1] != "No such file or directory")
    if wrong_driver(run):
        return "a GPU and a driver that this build supports. --cuda chooses another variant"
    if "invalid device ordinal" in error:
        return "another GPU. --gpus gives each run more than one"
    if _NO_NETWORK.search(error):
        return "the network. A confined repro has it only with --allow-network"
    return None


def _module_advice(module: str) -> str:
    if module.endswith((".test", ".tests")):
        return f"the module {quote(module)}. Tests that the wheel omits must be copied out of the package"
    if "." in module:
        return f"the module {quote(module)}, which neither build has"
    return f"the module {quote(module)}. Name the project that provides it with --with"


def _file_advice(path: str, exists: bool) -> str:
    if _HOME_FOLDER.match(path):
        advice = "Write to a relative path, and offer files to read with --data"
        return f"{quote(path)}, in a home folder that the repro cannot use. {advice}"
    if exists:
        return f"the right to use {quote(path)}. A confined repro writes only under its own folders, and reads --data"
    hint = "Offer it with --data" if path.startswith("/") else "Each run starts in a fresh folder: offer it with --data"
    return f"the file {quote(path)}. {hint}"
