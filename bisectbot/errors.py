"""The exceptions that end a command or skip a build, and their exit statuses."""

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


class SameBuild(InputError):
    """The good and the bad point come to one build."""


class MachineError(BisectbotError):
    """The machine or the network failed. This says nothing about any build."""


class NoGpu(MachineError):
    def __init__(self, failure: str) -> None:
        advice = "`bisectbot doctor` shows what was found."
        super().__init__(f"The repro needs a GPU, and none can be used here: {failure}. {advice}")


class Untestable(Exception):
    """One build cannot be paired or installed. The search skips it."""


class UnsupportedCuda(Untestable):
    """This GPU or its driver can run none of the build's CUDA variants."""


class NoCommit(Exception):
    """A git history cannot be read, or does not answer the question. The message is the end of a sentence."""


class NoSuchCommit(NoCommit):
    """The history could be read, but lacks the commit."""


def describe_os_error(error: OSError) -> str:
    """Return a sentence such as `Permission denied: /var/cache/bisectbot.`"""
    reason = error.strerror or error
    return f"{reason}: {error.filename}." if error.filename else f"{reason}."


@contextmanager
def as_machine_errors() -> Iterator[None]:
    """Turn an `OSError`, such as a full disk or a read-only folder, into a `MachineError`."""
    try:
        yield
    except OSError as error:
        advice = "Finished runs are kept: fix this and run the command again."
        raise MachineError(f"{describe_os_error(error)} {advice}") from error
