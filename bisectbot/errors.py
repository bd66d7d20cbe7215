"""The ways in which a job stops short."""

from collections.abc import Iterator
from contextlib import contextmanager


class BisectbotError(Exception):
    """An error whose message is meant for the user."""

    exit_status = 3


class InputError(BisectbotError):
    """The script, a point or an option is wrong."""

    exit_status = 2


class MissingResource(InputError):
    """The repro asks for something that this machine lacks, such as more GPUs."""


class MachineError(BisectbotError):
    """The machine or the network failed. This says nothing about any build."""


class Untestable(Exception):
    """One build cannot be paired or installed. The search steps around it."""


class UnsupportedCuda(Untestable):
    """The build's CUDA variants are all ones that this GPU or its driver cannot run."""


@contextmanager
def as_machine_errors() -> Iterator[None]:
    """Report a full disk, a read-only folder and the like as the machine's failure."""
    try:
        yield
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        raise MachineError(
            f"{error.strerror or error}{where}. Finished runs are kept: mend this and run the command again."
        ) from error
