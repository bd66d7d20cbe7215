"""The options of a command, which come from flags, environment variables and the repro's header."""

from bisectbot.options.layers import gather
from bisectbot.options.table import SPECS, Options, dashed, variable
from bisectbot.options.values import requirement

__all__ = ["SPECS", "Options", "dashed", "gather", "requirement", "variable"]
