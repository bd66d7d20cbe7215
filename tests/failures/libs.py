"""Sources for a package `lib` whose `go()` fails, and a script that calls it."""

CALL = "import lib\nlib.go()\n"
WRAPPED = """
class BackendCompilerFailed(RuntimeError):
    pass
def inner():
    {}
def go():
    try:
        inner()
    except Exception as error:
        raise BackendCompilerFailed(f"backend='inductor' raised:\\n{{type(error).__name__}}: {{error}}") from None
"""


def lib_with(body):
    """The source of a `lib` whose `go()` runs `body`."""
    return f"import os, sys\nkernels = None\ndef go():\n    {body}\n"
