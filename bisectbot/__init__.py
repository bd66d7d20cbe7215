"""Find the build in which a bug appeared or was fixed.

The names in `__all__` are the public API. Everything else may change between releases.
"""

from bisectbot.api import bisect
from bisectbot.errors import BisectbotError, InputError, MachineError
from bisectbot.progress import Progress
from bisectbot.report.result import Result

__all__ = ["BisectbotError", "InputError", "MachineError", "Progress", "Result", "bisect"]
