"""`bisectbot doctor` checks whether this machine has what a bisection needs."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from uv import find_uv_bin

from bisectbot.errors import MachineError, describe_os_error
from bisectbot.index import http
from bisectbot.index.catalog import Catalog
from bisectbot.options import Options, gather
from bisectbot.sandbox.detect import choose_sandbox
from bisectbot.stacks import load_stacks
from bisectbot.system import cuda
from bisectbot.system.files import cache_root
from bisectbot.system.gpu import visible_gpus
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import Python, available_pythons, inherit_from
from bisectbot.text import listing, plain

State = Literal["ok", "warning", "failed"]
_CUDA_TORCH_GB = 6


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: State
    detail: str


def diagnose(given: Mapping[str, object]) -> list[Diagnosis]:
    """Run all the checks in parallel. Each returns a state and a detail."""
    options = gather(given, {})
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "platform": _check_platform,
        "uv": _check_uv,
        "git": _check_git,
        "GPU": _check_gpu,
        "Pythons": partial(_check_pythons, options),
        "compiler": partial(_check_compiler, options),
        "stacks": lambda: ("ok", ", ".join(load_stacks(options.envs))),
        "sandbox": partial(_check_sandbox, options),
        "disk": partial(_check_disk, options),
        **dict(_index_checks(options)),
    }

    def run(subject: str) -> Diagnosis:
        try:
            state, detail = checks[subject]()
        except MachineError as error:
            state, detail = "failed", str(error)
        except OSError as error:
            state, detail = "failed", describe_os_error(error)
        return Diagnosis(subject, state, plain(detail))

    return in_parallel(run, checks)


def _check_platform() -> tuple[State, str]:
    return "ok" if sys.platform == "linux" else "failed", f"{platform.system()} {platform.machine()}"


def _check_uv() -> tuple[State, str]:
    result = subprocess.run([find_uv_bin(), "--version"], capture_output=True, text=True, check=False)
    return "failed" if result.returncode else "ok", (result.stdout or result.stderr).strip()


def _check_git() -> tuple[State, str]:
    return ("ok", "found") if shutil.which("git") else ("warning", "not found; --commits needs it")


def _check_gpu() -> tuple[State, str]:
    if not (gpus := visible_gpus()):
        return "warning", "no GPU or driver found by nvidia-smi; repros that run on a CPU still work"
    variants = [variant for variant in cuda.KNOWN_VARIANTS if cuda.runs_on(variant, gpus)]
    return "ok", f"{len(gpus)} x {gpus[0]}; runs {', '.join(variants)}"


def _check_pythons(options: Options) -> tuple[State, str]:
    if options.inherit:
        inherited = inherit_from(options.inherit)
        return "ok", f"{inherited.python}, inherited with {len(inherited.packages)} packages"
    pythons = sorted(available_pythons(options.offline), key=lambda python: python.version)
    downloads = "; uv may fetch others" if any(python.path is None for python in pythons) else ""
    return "ok", ", ".join(str(python) for python in pythons if python.path) + downloads


def _check_compiler(options: Options) -> tuple[State, str]:
    """Triton compiles C, and Inductor C++, against the headers of the Python that runs the repro."""
    pythons = [inherit_from(options.inherit).python] if options.inherit else available_pythons(offline=True)
    compilers = [os.environ.get("CC") or "gcc", os.environ.get("CXX") or "g++"]
    missing = [name for name in compilers if not shutil.which(name.split()[0])]
    missing += [f"Python.h for {python}" for python in pythons if not _has_headers(python)]
    if missing:
        return "warning", f"no {listing(missing)}; torch.compile and Triton need them (Debian: g++, python3-dev)"
    return "ok", f"{listing(compilers)}, and Python's headers"


def _has_headers(python: Python) -> bool:
    code = "import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path('include') + '/Python.h'))"
    return subprocess.run([python.request, "-I", "-c", code], capture_output=True, check=False).returncode == 0


def _check_sandbox(options: Options) -> tuple[State, str]:
    sandbox = choose_sandbox(options.sandbox or "auto", required=False, cache=cache_root(options.cache_dir).resolve())
    if sandbox.confines:
        return "ok", sandbox.name + (", as an unprivileged user" if sandbox.user else "")
    return "warning", f"none, so a repro runs with your rights: {sandbox.why_none or 'it is switched off'}"


def _check_disk(options: Options) -> tuple[State, str]:
    cache = cache_root(options.cache_dir)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache, buffering=0) as file:
        file.write(b"\0")  # This raises if the disk is full or read-only.
    free = shutil.disk_usage(cache).free / 1e9
    if free < 5 * _CUDA_TORCH_GB:
        return "warning", f"{free:.0f} GB free in {cache}; each CUDA torch takes up to {_CUDA_TORCH_GB} GB"
    return "ok", f"{free:.0f} GB free in {cache}"


def _index_checks(options: Options) -> Iterator[tuple[str, Callable[[], tuple[State, str]]]]:
    def check_index(root: str, *pages: str) -> tuple[State, str]:
        if any(http.fetch(f"{root}/{page}/", lambda _: True) for page in pages):
            return "ok", root
        return "warning", f"{root} answers, but has no page {pages[0]}/"

    catalog = Catalog(options)
    if catalog.pypi_url:
        yield "PyPI", partial(check_index, catalog.pypi_url, "torch", "numpy")
    if catalog.vendors:
        nightlies = [f"nightly/{variant}/torch" for variant in cuda.KNOWN_VARIANTS]
        yield "PyTorch index", partial(check_index, options.torch_url, *nightlies)
        yield "NVIDIA index", partial(check_index, options.nvidia_url, "tensorrt-cu12-libs", "tensorrt-cu13-libs")
