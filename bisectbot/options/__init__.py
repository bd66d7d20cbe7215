"""The options of a job, from flags, the environment and a repro's header."""

from bisectbot.options.layers import gather
from bisectbot.options.table import SPECS, Options, dashed, variable
from bisectbot.options.values import requirement

__all__ = ["SPECS", "Options", "dashed", "gather", "requirement", "variable"]
