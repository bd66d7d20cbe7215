"""Failures that speak of the machine, or of something the script lacks, and not of a build."""

import re

from bisectbot.failures.run import Run
from bisectbot.text import quote

_NO_GPU = re.compile(
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device|not compiled with CUDA"
    r"|libcuda\.so\S*: cannot open|CUDA (driver )?initialization fail|CUDA unknown error"
    r"|CUDA (is )?(not |un)available|(needs|requires) (a |an )?(CUDA|NVIDIA )?\s?(GPU|device)",
    re.IGNORECASE,
)
_BUSY_GPU = re.compile(r"busy or unavailable|uncorrectable ECC error|fallen off the bus|cudaErrorDevicesUnavailable")
_GPU_MEMORY = re.compile(r"CUDA out of memory|CUDA error: out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_WRONG_DRIVER = re.compile(
    r"driver on your system is too old|CUDA driver version is insufficient|no kernel image is available"
    r"|PTX was compiled with an unsupported toolchain"
)
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded")
_NETWORK = re.compile(r"Temporary failure in name resolution|Name or service not known|Network is unreachable")


def _said(run: Run) -> str:
    """The error alone. Passing runs and unrelated failures print warnings in the same words."""
    if run.clean or run.stopped:
        return ""
    return "\n".join(link.message for link in run.chain) or run.tail[-500:]


def lacks_gpu(run: Run) -> bool:
    checked = any("cuda.is_available()" in link.frames[-1].guard for link in run.chain[:1] if link.frames)
    return checked or bool(_NO_GPU.search(_said(run)))


def gpu_busy(run: Run) -> bool:
    return bool(_BUSY_GPU.search(_said(run)))


def out_of_gpu_memory(run: Run) -> bool:
    return bool(_GPU_MEMORY.search(_said(run)))


def wrong_driver(run: Run) -> bool:
    return bool(_WRONG_DRIVER.search(_said(run)))


def port_taken(run: Run) -> bool:
    return not run.clean and bool(re.search("(?i)address already in use|EADDRINUSE", run.tail + _said(run)))


def disk_full(run: Run) -> bool:
    return bool(_FULL_DISK.search(_said(run)))


def missing_module(run: Run) -> str | None:
    """The top-level module whose absence stopped the run. An error that came while handling that is another one."""
    texts = [run.session.uncollected] if run.session and not run.clean else []
    for link in run.chain:
        if link.implicit and run.chain[0].type not in ("ImportError", "ModuleNotFoundError"):
            break
        texts += [f"{link.type}: {link.message}"]
    found = (re.search(r"ModuleNotFoundError: No module named '(\w+)'", text) for text in texts)
    return next((match[1] for match in found if match), None)


def missing(run: Run) -> str | None:
    """What the script could not find, with the remedy."""
    said = _said(run)
    if module := re.search(r"No module named '([\w.]+)'", said):
        if re.search(r"\.tests?$", module[1]):
            return f"the module {quote(module[1])}. Tests that the wheel omits must be copied out of the package"
        if "." in module[1]:
            return f"the module {quote(module[1])}, which neither build has"
        return f"the module {quote(module[1])}. Name the project that provides it with --with"
    if library := re.search(r"(lib[\w+-]+\.so[.\d]*): cannot open shared|Could not find (lib\S+\.so[.\d]*)", said):
        return f"the library {quote(library[1] or library[2])}"
    if file := re.search(r"(No such file or directory|Read-only file system|Permission denied): ['\"](.+?)['\"]", said):
        return _file(file[2], absent=file[1].startswith("No"))
    if wrong_driver(run):
        return "a GPU and a driver that this build supports. --cuda chooses another variant"
    if "invalid device ordinal" in said:
        return "another GPU. --gpus gives each run more than one"
    return "the network. A confined repro has it only with --allow-network" if _NETWORK.search(said) else None


def _file(name: str, absent: bool) -> str:
    if re.match(r"/(home|Users|root)(/|$)|[A-Za-z]:[\\/]", name):
        return (
            f"{quote(name)}, in a home folder that the repro cannot use. "
            "Write to a relative path, and offer files to read with --data"
        )
    if not absent:
        return f"the right to use {quote(name)}. A confined repro writes only under its own folders, and reads --data"
    hint = "Offer it with --data" if name.startswith("/") else "Each run starts in a fresh folder: offer it with --data"
    return f"the file {quote(name)}. {hint}"
