"""The options of a job, from flags, the environment and a repro's header."""

from bisectbot.options.layers import gather
from bisectbot.options.table import SPECS, Options, dashed, variable
from bisectbot.options.values import PYTHON_VERSION, requirement

__all__ = ["PYTHON_VERSION", "SPECS", "Options", "dashed", "gather", "requirement", "variable"]
