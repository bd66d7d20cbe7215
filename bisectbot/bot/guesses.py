"""Retries a job without the options that were read from the issue, when one of them stops it.

Such an option is only a guess: the issue may name a version that does not exist, or a package that cannot be installed.
An option that somebody typed is never dropped.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from bisectbot.errors import InputError, MissingResource
from bisectbot.options import requirement
from bisectbot.text import quote

T = TypeVar("T")


@dataclass(frozen=True)
class Guess:
    option: Literal["good", "bad", "python", "with_", "at"]
    value: str

    def is_named_in(self, message: str) -> bool:
        """Whether the point, the Python or the package occurs in `message`. The words around it do not matter."""
        name = requirement(self.value).name if self.option == "with_" else self.value
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", message))

    def note_when_dropped(self, reason: str) -> str:
        value = quote(self.value)
        notes = {
            "bad": f"The issue's bad point, {value}, could not be used, so the newest build stands in for it.",
            "good": f"The issue's good point, {value}, could not be used, so the search looked for one.",
            "python": f"The issue's Python, {value}, could not be used.",
            "with_": f"The issue installs {value}, which was left out.",
            "at": f"The point {value} was left out.",
        }
        return f"{notes[self.option]} {reason}"


@dataclass(frozen=True)
class GuessedRun(Generic[T]):
    result: T
    used: Sequence[Guess]
    notes: Sequence[str]
    """There is a note for each guess that was dropped."""


def run_with_guesses(job: Callable[[Sequence[Guess]], T], guesses: Sequence[Guess]) -> GuessedRun[T]:
    """Call `job`, and drop one guess at a time while it raises `InputError`.

    A guess is at fault if the error changes or disappears without it. Retries are cheap, since runs are cached.
    """
    remaining, notes = list(guesses), []
    outcome = _result_or_error(job, remaining)
    while isinstance(outcome, InputError):
        message = str(outcome)
        for suspect in _suspects(remaining, message):
            outcome = _result_or_error(job, [guess for guess in remaining if guess != suspect])
            if not isinstance(outcome, InputError) or str(outcome) != message:
                remaining.remove(suspect)
                notes.append(suspect.note_when_dropped(message))
                break
        else:
            raise InputError(" ".join([*notes, message]))
    return GuessedRun(outcome, remaining, notes)


def raise_if_guess_caused_skips(guesses: Sequence[Guess], skip_reasons: Sequence[str]) -> None:
    """Raise `InputError` if a guess may be why builds could not be tested, so that the job is retried without it."""
    for reason in skip_reasons:
        if any(guess.option == "with_" and guess.is_named_in(reason) for guess in guesses):
            raise InputError(f"A build could not be tested: {quote(reason)}.")
    for guess in guesses:
        if skip_reasons and guess.option == "python":
            raise InputError(f"A build could not be tested on Python {guess.value}.")


def _suspects(guesses: Sequence[Guess], message: str) -> list[Guess]:
    """The guesses to try without, the likeliest first. There may be dozens of packages, so only named ones count."""
    named = [guess for guess in guesses if guess.is_named_in(message)]
    return named + [guess for guess in guesses if guess not in named and guess.option != "with_"]


def _result_or_error(job: Callable[[Sequence[Guess]], T], guesses: Sequence[Guess]) -> T | InputError:
    try:
        return job(guesses)
    except MissingResource:  # No guess is the reason that the machine has too few GPUs.
        raise
    except InputError as error:
        return error
