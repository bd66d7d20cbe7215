"""`bisectbot doctor`: can this machine bisect?"""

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

from bisectbot.errors import MachineError, as_machine_errors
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
_ONE_TORCH_GB = 6


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: State
    detail: str


def diagnose(given: Mapping[str, object]) -> list[Diagnosis]:
    options = gather(given, {})
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "platform": _platform,
        "uv": _uv,
        "git": lambda: ("ok", "found") if shutil.which("git") else ("warning", "not found; --commits needs it"),
        "GPU": _gpu,
        "Pythons": partial(_pythons, options),
        "compiler": partial(_compiler, options),
        "stacks": lambda: ("ok", ", ".join(load_stacks(options.envs))),
        "sandbox": partial(_sandbox, options),
        "disk": partial(_disk, options),
        **dict(_indexes(options)),
    }

    def run(subject: str) -> Diagnosis:
        try:
            with as_machine_errors():
                state, detail = checks[subject]()
        except MachineError as error:
            state, detail = "failed", str(error).partition(" Finished runs")[0]
        return Diagnosis(subject, state, plain(detail))

    return in_parallel(run, checks)


def _platform() -> tuple[State, str]:
    return "ok" if sys.platform == "linux" else "failed", f"{platform.system()} {platform.machine()}"


def _uv() -> tuple[State, str]:
    answer = subprocess.run([find_uv_bin(), "--version"], capture_output=True, text=True, check=False)
    return "failed" if answer.returncode else "ok", (answer.stdout or answer.stderr).strip()


def _gpu() -> tuple[State, str]:
    if not (gpus := visible_gpus()):
        return "warning", "no GPU or driver found by nvidia-smi; repros that run on a CPU still work"
    variants = [variant for variant in cuda.KNOWN_VARIANTS if cuda.runs_on(variant, gpus)]
    return "ok", f"{len(gpus)} x {gpus[0]}; runs {', '.join(variants)}"


def _pythons(options: Options) -> tuple[State, str]:
    if options.inherit:
        inherited = inherit_from(options.inherit)
        return "ok", f"{inherited.python}, inherited with {len(inherited.packages)} packages"
    pythons = sorted(available_pythons(options.offline), key=lambda python: python.version)
    more = "; uv may fetch others" if any(python.path is None for python in pythons) else ""
    return "ok", ", ".join(str(python) for python in pythons if python.path) + more


def _compiler(options: Options) -> tuple[State, str]:
    """Triton compiles C, and Inductor C++, against the headers of the Python that runs the repro."""
    pythons = [inherit_from(options.inherit).python] if options.inherit else available_pythons(offline=True)
    compilers = [os.environ.get("CC") or "gcc", os.environ.get("CXX") or "g++"]
    lacking = [name for name in compilers if not shutil.which(name.split()[0])]
    lacking += [f"Python.h for {python}" for python in pythons if not _has_headers(python)]
    if lacking:
        return "warning", f"no {listing(lacking)}; torch.compile and Triton need them (Debian: g++, python3-dev)"
    return "ok", f"{listing(compilers)}, and Python's headers"


def _has_headers(python: Python) -> bool:
    code = "import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path('include') + '/Python.h'))"
    return subprocess.run([python.request, "-I", "-c", code], capture_output=True, check=False).returncode == 0


def _sandbox(options: Options) -> tuple[State, str]:
    sandbox = choose_sandbox(options.sandbox or "auto", False, cache_root(options.cache_dir).resolve())
    if sandbox.confines:
        return "ok", sandbox.name + (", as an unprivileged user" if sandbox.user else "")
    return "warning", f"none, so a repro runs with your rights: {sandbox.why_none or 'it is switched off'}"


def _disk(options: Options) -> tuple[State, str]:
    cache = cache_root(options.cache_dir)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache, buffering=0) as file:
        file.write(b"\0")
    free = shutil.disk_usage(cache).free / 1e9
    if free < 5 * _ONE_TORCH_GB:
        return "warning", f"{free:.0f} GB free in {cache}; each CUDA torch takes up to {_ONE_TORCH_GB} GB"
    return "ok", f"{free:.0f} GB free in {cache}"


def _indexes(options: Options) -> Iterator[tuple[str, Callable[[], tuple[State, str]]]]:
    def reach(root: str, *pages: str) -> tuple[State, str]:
        if any(http.fetch(f"{root}/{page}/", lambda _: True) for page in pages):
            return "ok", root
        return "warning", f"{root} answers, but has no page {pages[0]}/"

    catalog = Catalog(options)
    if catalog.pypi_url:
        yield "PyPI", partial(reach, catalog.pypi_url, "torch", "numpy")
    if catalog.vendors:
        nightlies = [f"nightly/{variant}/torch" for variant in cuda.KNOWN_VARIANTS]
        yield "PyTorch index", partial(reach, options.torch_url, *nightlies)
        yield "NVIDIA index", partial(reach, options.nvidia_url, "tensorrt-cu12-libs", "tensorrt-cu13-libs")
