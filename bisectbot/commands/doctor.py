"""`bisectbot doctor` checks whether this machine has what a bisection needs."""

import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Literal

from uv import find_uv_bin

from bisectbot.errors import MachineError, describe_os_error
from bisectbot.index import http
from bisectbot.index.catalog import Catalog
from bisectbot.options import Options
from bisectbot.sandbox.detect import choose_sandbox
from bisectbot.stacks import load_stacks
from bisectbot.system import cuda
from bisectbot.system.files import cache_root
from bisectbot.system.gpu import visible_gpus
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import available_pythons, inherit_from
from bisectbot.text import listing, plain

_Verdict = tuple[Literal["ok", "warning", "failed"], str]
_CUDA_TORCH_GB = 6
_HAS_HEADERS = "import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path('include') + '/Python.h'))"


def diagnose(options: Options) -> list[tuple[str, str, str]]:
    """The subject, the state and the detail of each check."""
    system = platform.system()
    checks: dict[str, Callable[[], _Verdict]] = {
        "platform": lambda: ("ok" if system == "Linux" else "failed", f"{system} {platform.machine()}"),
        "uv": _check_uv,
        "git": lambda: ("ok", "found") if shutil.which("git") else ("warning", "not found; --commits needs it"),
        "GPU": _check_gpu,
        "Pythons": partial(_check_pythons, options),
        "compiler": partial(_check_compiler, options),
        "stacks": lambda: ("ok", ", ".join(load_stacks(options.envs))),
        "sandbox": partial(_check_sandbox, options),
        "disk": partial(_check_disk, options),
    }
    catalog = Catalog(options)
    if catalog.pypi_url:
        checks["PyPI"] = partial(_check_index, catalog.pypi_url, "torch", "numpy")
    if catalog.beyond_pypi:
        nightlies = [f"nightly/{variant}/torch" for variant in cuda.KNOWN_VARIANTS]
        checks["PyTorch index"] = partial(_check_index, options.torch_url, *nightlies)
        checks["NVIDIA index"] = partial(_check_index, options.nvidia_url, "tensorrt-cu12-libs", "tensorrt-cu13-libs")

    def run(subject: str) -> tuple[str, str, str]:
        try:
            state, detail = checks[subject]()
        except (MachineError, OSError) as error:
            state, detail = "failed", describe_os_error(error) if isinstance(error, OSError) else str(error)
        return subject, state, plain(detail)

    return in_parallel(run, checks)


def _check_uv() -> _Verdict:
    result = subprocess.run([find_uv_bin(), "--version"], capture_output=True, text=True, check=False)
    return "failed" if result.returncode else "ok", (result.stdout or result.stderr).strip()


def _check_gpu() -> _Verdict:
    if not (gpus := visible_gpus()):
        return "warning", "no GPU or driver found by nvidia-smi; repros that run on a CPU still work"
    variants = [variant for variant in cuda.KNOWN_VARIANTS if cuda.runs_on(variant, gpus)]
    return "ok", f"{len(gpus)} x {gpus[0]}; runs {', '.join(variants)}"


def _check_pythons(options: Options) -> _Verdict:
    if options.inherit:
        inherited = inherit_from(options.inherit)
        return "ok", f"{inherited.python}, inherited with {len(inherited.packages)} packages"
    pythons = sorted(available_pythons(options.offline), key=lambda python: python.version)
    downloads = "; uv may fetch others" if any(python.path is None for python in pythons) else ""
    return "ok", ", ".join(str(python) for python in pythons if python.path) + downloads


def _check_compiler(options: Options) -> _Verdict:
    """Triton compiles C, and Inductor C++, against the headers of the Python that runs the repro."""
    compilers = [os.environ.get("CC") or "gcc", os.environ.get("CXX") or "g++"]
    missing = [name for name in compilers if not shutil.which(name.split()[0])]
    for python in [inherit_from(options.inherit).python] if options.inherit else available_pythons(offline=True):
        if subprocess.run([python.request, "-I", "-c", _HAS_HEADERS], capture_output=True, check=False).returncode:
            missing.append(f"Python.h for {python}")
    if missing:
        return "warning", f"no {listing(missing)}; torch.compile and Triton need them (Debian: g++, python3-dev)"
    return "ok", f"{listing(compilers)}, and Python's headers"


def _check_sandbox(options: Options) -> _Verdict:
    sandbox = choose_sandbox(options.sandbox or "auto", required=False, cache=cache_root(options.cache_dir).resolve())
    if sandbox.confines:
        return "ok", sandbox.name + (", as an unprivileged user" if sandbox.user else "")
    return "warning", f"none, so a repro runs with your rights: {sandbox.why_none or 'it is switched off'}"


def _check_disk(options: Options) -> _Verdict:
    cache = cache_root(options.cache_dir)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache, buffering=0) as file:
        file.write(b"\0")  # This raises if the disk is full or read-only.
    free = shutil.disk_usage(cache).free / 1e9
    if free < 5 * _CUDA_TORCH_GB:
        return "warning", f"{free:.0f} GB free in {cache}; each CUDA torch takes up to {_CUDA_TORCH_GB} GB"
    return "ok", f"{free:.0f} GB free in {cache}"


def _check_index(root: str, *pages: str) -> _Verdict:
    if any(http.fetch(f"{root}/{page}/", lambda _: True) for page in pages):
        return "ok", root
    return "warning", f"{root} answers, but has no page {pages[0]}/"
