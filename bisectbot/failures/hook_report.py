# SHIM
from bisectbot.failures.tracebacks import HookReport, read_file, read_hook_report

__all__ = ["HookReport", "read_file", "read_hook_report"]
