# SHIM
from bisectbot.cli.flags import ENVIRONMENT_OPTIONS, CommandFunction, option_flags

__all__ = ["ENVIRONMENT_OPTIONS", "CommandFunction", "option_flags"]
