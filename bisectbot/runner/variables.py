"""Decides which of bisectbot's environment variables a repro inherits."""

import getpass
import os
import re
from collections.abc import Callable, Mapping, Sequence

from bisectbot.system import certificates

_NEVER_INHERITED = re.compile(
    r"BISECTBOT_.*|HOME|TMPDIR|TMP|TEMP|PWD|OLDPWD|VIRTUAL_ENV|CONDA_PREFIX"
    # When unset, each compile cache defaults to a folder under the run's own home or temporary folder.
    r"|TORCHINDUCTOR_CACHE_DIR|TRITON_CACHE_DIR|TRITON_HOME|TORCH_EXTENSIONS_DIR|PYTORCH_KERNEL_CACHE_PATH"
    r"|CUDA_CACHE_PATH|XDG_CACHE_HOME"
    # These would change what is imported or which tests run, or switch asserts off.
    r"|PYTHON(PATH|HOME|STARTUP|INSPECT|OPTIMIZE|SAFEPATH|USERBASE|DONTWRITEBYTECODE|PYCACHEPREFIX)"
    r"|PYTEST_(XDIST_\w+|CURRENT_TEST|VERSION|PLUGINS)"
)
_AFFECTS_RESULTS = re.compile(
    r"(PY)?TORCH|PYTHON|CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|TRITON|TRT|TENSORRT|OMP_|MKL_|ATEN_|LD_"
)
_HARMLESS = re.compile(r"PATH|LANG|LANGUAGE|LC_\w+|TZ|CC|CXX|CPATH|LIBRARY_PATH")
_NETWORK = re.compile(rf"(?i:(https?|all|no)_proxy)|HF_ENDPOINT|HF_HUB_\w+|{'|'.join(certificates.VARIABLES)}")
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|SESSION", re.IGNORECASE)
# These name folders that the sandbox hides.
_MODEL_CACHES = ("TORCH_HOME", "HF_HUB_CACHE")


def inherited_variables(confined: bool, network: bool) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not _NEVER_INHERITED.fullmatch(name) and (not confined or _allowed_in_sandbox(name, value, network))
    }


def _allowed_in_sandbox(name: str, value: str, network: bool) -> bool:
    allowed = _AFFECTS_RESULTS.match(name) or _HARMLESS.fullmatch(name) or (network and _NETWORK.fullmatch(name))
    may_be_secret = _SECRET.search(name) or re.search(r":.*@", value)  # As in https://user:password@proxy.
    return bool(allowed) and name not in _MODEL_CACHES and not may_be_secret


def relevant_variables(variables: Mapping[str, str], mentioned: Callable[[str], bool]) -> dict[str, str]:
    """Return the variables that may change a verdict, and so belong in the run log's key."""
    return {name: value for name, value in variables.items() if _AFFECTS_RESULTS.match(name) or mentioned(name)}


def withheld_variables(passed: Mapping[str, str], mentioned: Callable[[str], bool]) -> list[str]:
    """Return the variables that the repro mentions, and would inherit if there were no sandbox."""
    withheld = inherited_variables(confined=False, network=False).keys() - {*passed, "USER", *_MODEL_CACHES}
    return sorted(name for name in withheld if name.isupper() and mentioned(name) and not _SECRET.search(name))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name, and Inductor needs one.
        return "repro"


def select_gpus(leased: Sequence[str], requested: str | None) -> Sequence[str]:
    """A repro's own `CUDA_VISIBLE_DEVICES` indexes the leased GPUs: with GPUs 4 and 5, `1` means GPU 5."""
    if requested is None:
        return leased
    if requested in ("", "-1"):
        return []
    return [gpu for index, gpu in enumerate(leased) if str(index) in requested.split(",")] or leased
