"""Options read from an issue are guesses: one that stops the job is dropped, with a note. A typed one never is."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bisectbot.errors import InputError, MissingResource
from bisectbot.options import requirement
from bisectbot.text import quote

T = TypeVar("T")


@dataclass(frozen=True)
class Guess:
    option: str
    value: str

    def is_named_in(self, message: str) -> bool:
        name = requirement(self.value).name if self.option == "with_" else self.value
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", message))

    def dropped(self, reason: str) -> str:
        value = quote(self.value)
        said = {
            "bad": f"The issue's bad point, {value}, could not be used, so the newest build stands in for it.",
            "good": f"The issue's good point, {value}, could not be used, so the search looked for one.",
            "python": f"The issue's Python, {value}, could not be used.",
            "with_": f"The issue installs {value}, which was left out.",
            "at": f"The point {value} was left out.",
        }
        return f"{said[self.option]} {reason}"


def with_fallback(job: Callable[[Sequence[Guess]], T], guesses: Sequence[Guess]) -> tuple[T, list[Guess], list[str]]:
    """The job's result, the guesses that it ran with, and a note for each of the others."""
    kept, notes = list(guesses), []
    outcome = _attempt(job, kept)
    while isinstance(outcome, InputError):
        message = str(outcome)
        # A guess is at fault if the error goes with it. Trying is cheap: finished runs are never repeated.
        named = [guess for guess in kept if guess.is_named_in(message)]
        for guess in (*named, *(one for one in kept if one not in named and one.option != "with_")):
            without = _attempt(job, [one for one in kept if one != guess])
            if not isinstance(without, InputError) or str(without) != message:
                kept.remove(guess)
                notes.append(guess.dropped(message))
                outcome = without
                break
        else:
            raise InputError(" ".join([*notes, message]))
    return outcome, kept, notes


def blame_guesses(guesses: Sequence[Guess], obstacles: Sequence[str]) -> None:
    """For a job that ended without an answer: raise if a guess may be why builds could not be installed."""
    for obstacle in obstacles:
        if any(one.option == "with_" and one.is_named_in(obstacle) for one in guesses):
            raise InputError(f"A build could not be tested: {quote(obstacle)}.")
    for guess in guesses:
        if obstacles and guess.option == "python":
            raise InputError(f"A build could not be tested on Python {guess.value}.")


def _attempt(job: Callable[[Sequence[Guess]], T], guesses: Sequence[Guess]) -> T | InputError:
    try:
        return job(guesses)
    except MissingResource:
        raise
    except InputError as error:
        return error
