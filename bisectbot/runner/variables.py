"""The environment variables that a repro gets."""

import getpass
import os
import re
from collections.abc import Callable, Mapping

from bisectbot.system import certificates

# Each defaults to a place under the run's own home or temporary folder once it is unset.
_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
    "TORCH_EXTENSIONS_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "CUDA_CACHE_PATH",
    "XDG_CACHE_HOME",
)
_REPLACED = ("HOME", "TMPDIR", "TMP", "TEMP", "PWD", "OLDPWD", "VIRTUAL_ENV", "CONDA_PREFIX")
# These would change what is imported or which tests run, or switch asserts off.
_PYTHON = re.compile(
    r"PYTHON(PATH|HOME|STARTUP|INSPECT|OPTIMIZE|SAFEPATH|USERBASE|DONTWRITEBYTECODE|PYCACHEPREFIX)"
    r"|PYTEST_(XDIST_\w+|CURRENT_TEST|VERSION|PLUGINS)"
)
_TELLING = re.compile(r"(PY)?TORCH|PYTHON|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|TRITON|TRT|TENSORRT|OMP_|MKL_|ATEN_|LD_")
_HARMLESS = re.compile(r"PATH|LANG|LANGUAGE|LC_\w+|TZ|CC|CXX|CPATH|LIBRARY_PATH")
_FOR_THE_NETWORK = re.compile(rf"(?i:(https?|all|no)_proxy)|HF_ENDPOINT|HF_HUB_\w+|{'|'.join(certificates.VARIABLES)}")
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|SESSION", re.IGNORECASE)
_OUT_OF_SIGHT = ("TORCH_HOME", "HF_HUB_CACHE")


def inherited_variables(confined: bool, network: bool) -> dict[str, str]:
    own = {
        name: value
        for name, value in os.environ.items()
        if name not in (*_CACHES, *_REPLACED) and not _PYTHON.fullmatch(name) and not name.startswith("BISECTBOT_")
    }
    return {name: value for name, value in own.items() if not confined or _may_enter(name, value, network)}


def _may_enter(name: str, value: str, network: bool) -> bool:
    wanted = _TELLING.match(name) or _HARMLESS.fullmatch(name) or (network and _FOR_THE_NETWORK.fullmatch(name))
    return bool(wanted) and name not in _OUT_OF_SIGHT and not _SECRET.search(name) and not re.search(r":.*@", value)


def relevant_variables(variables: Mapping[str, str], mentioned: Callable[[str], bool]) -> dict[str, str]:
    """Those that may change a verdict."""
    return {name: value for name, value in variables.items() if _TELLING.match(name) or mentioned(name)}


def withheld_variables(passed: Mapping[str, str], mentioned: Callable[[str], bool]) -> list[str]:
    """Those that the repro names, and would get but for the sandbox."""
    kept_out = inherited_variables(False, False).keys() - {*passed, "USER", *_OUT_OF_SIGHT}
    return sorted(name for name in kept_out if name.isupper() and mentioned(name) and not _SECRET.search(name))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name, and Inductor needs one.
        return "repro"
