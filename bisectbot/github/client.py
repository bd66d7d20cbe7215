"""The connection to GitHub: where it is, whose token it uses, and when a request is tried again."""

import contextlib
import ctypes
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import requests
import tenacity
from github import Auth, Consts, Github, GithubException

from bisectbot.errors import InputError, MachineError
from bisectbot.options.values import as_seconds, as_url
from bisectbot.system.certificates import trusted_certificates
from bisectbot.text import quote

T = TypeVar("T")
DEFAULT_LOGIN = "github-actions[bot]"
_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
_ATTEMPTS = 6
_PATIENCE = 900.0
_BURST = 10
_HINTS = {
    401: "The token is wrong or has expired.",
    403: "The issue may be locked, or the token may lack `issues: write`.",
    404: "There is no such issue, or the token may not see it.",
    410: "The issue was deleted, or the repository has turned issues off.",
}


class GitHubRefused(MachineError):
    """GitHub did not do what was asked. `status` is None when no usable reply came."""

    def __init__(self, message: str, status: int | None = None, lasting: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.lasting = lasting
        """Asking again later would not help."""


class StartOver(Exception):
    """What a request was about has changed under it, so the whole step starts over."""


class Client:
    def __init__(self, api: str, token: str) -> None:
        self.token = token
        self._writes = 0
        self._owner: str | None = None
        # PyGithub's own retries would send a POST again, and so post a comment twice.
        self.github = Github(
            auth=Auth.Token(token),
            base_url=api,
            verify=trusted_certificates(),
            retry=None,
            lazy=True,
            per_page=100,
            timeout=30,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )

    def hide(self, text: str) -> str:
        # No real token is this short, and masking a stand-in such as "test" would mangle the text.
        return text.replace(self.token, "***") if len(self.token) >= 12 else text

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Put the token back in the environment, for git. No repro may run meanwhile."""
        os.environ[_TOKENS[0]] = self.token
        try:
            yield
        finally:
            take_token()

    def pace(self) -> None:
        """Call before a write. GitHub allows 80 a minute."""
        self._writes += 1
        if self._writes > _BURST:
            time.sleep(1)

    def speaks_as(self, login: str) -> bool:
        """Whether comments by `login` are this bot's. Call it inside `attempt`."""
        if login.lower() == (chosen_login() or DEFAULT_LOGIN).lower():
            return True
        if self._owner is None and not chosen_login():
            try:
                self._owner = self.github.get_user().login or ""
            except GithubException as error:
                if _may_pass(error):
                    raise
                self._owner = ""  # A workflow's or an App's token may not ask whose it is.
        return login.lower() == (self._owner or "").lower()

    def spoke_as(self, login: str) -> None:
        self._owner = login

    def attempt(self, step: Callable[[], T], patience: float | None = None) -> T:
        """Run `step` until GitHub gives a lasting answer, waiting for at most `patience` seconds in all."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=_pause,
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_before_delay(patience or _patience()),
            reraise=True,
        )
        try:
            return retrying(step)
        except GithubException as error:
            said = quote(self.hide(_message(error)), 160)
            if wait := _rate_limit(error, 1):
                raise GitHubRefused(
                    f"GitHub's rate limit lasts {math.ceil(wait)} s more: {said}.", error.status
                ) from None
            message = f"GitHub answered {error.status}: {said}. {_HINTS.get(error.status, '')}".strip()
            raise GitHubRefused(message, error.status, not _may_pass(error)) from None
        except StartOver as error:
            raise GitHubRefused(f"{error}.") from None
        except requests.RequestException as error:
            raise GitHubRefused(f"GitHub could not be reached ({type(error).__name__}).") from None
        except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            # These are how PyGithub meets a reply of another shape, or a link to another host.
            said = quote(self.hide(f"{type(error).__name__}: {error}"), 160)
            raise GitHubRefused(f"The reply was not GitHub's ({said}); check GITHUB_API_URL.", lasting=True) from None


_clients: dict[str, Client] = {}


def connect() -> Client:
    """The client for GITHUB_API_URL. It keeps the token, which leaves the environment."""
    token = take_token()
    try:
        api = as_url(os.environ.get("GITHUB_API_URL") or Consts.DEFAULT_BASE_URL)
    except ValueError as error:
        raise InputError(f"GITHUB_API_URL {error}.") from None
    _patience()
    if token:
        if not re.fullmatch(r"[!-~]+", token):
            raise InputError("The GitHub token holds a space or another character that no token has.")
        _clients[api] = Client(api, token)
    if api not in _clients:
        raise InputError("There is no GitHub token: set GITHUB_TOKEN to one that may write issues.")
    return _clients[api]


def take_token() -> str | None:
    """Remove the token from this process's environment, so that nothing it starts can inherit or read it."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    tokens = []
    for name in _TOKENS:
        # Unsetting a variable leaves its text in /proc/PID/environ.
        if address := getenv(name.encode()):
            ctypes.memset(address, ord("*"), len(ctypes.string_at(address)))
        tokens.append(os.environ.pop(name, "").strip())
    return next(filter(None, tokens), None)


def chosen_login() -> str | None:
    return os.environ.get("BISECTBOT_LOGIN", "").strip() or None


def _patience() -> float:
    try:
        return as_seconds(os.environ.get("BISECTBOT_GITHUB_WAIT") or _PATIENCE)
    except ValueError as error:
        raise InputError(f"BISECTBOT_GITHUB_WAIT {error}.") from None


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, GithubException):
        return error.status >= 500 or error.status == 408 or _rate_limit(error, 1) is not None
    # A ValueError here is JSON that was cut short.
    return isinstance(error, requests.RequestException | StartOver | ValueError)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    backoff = 0.25 * 2.0**state.attempt_number
    if isinstance(error, GithubException):
        return _rate_limit(error, state.attempt_number) or _header(error, "retry-after") or backoff
    return backoff


def _rate_limit(error: GithubException, attempt: int) -> float | None:
    """How long GitHub asks to be left alone, if that is what this reply means."""
    if error.status not in (403, 429):
        return None
    if (after := _header(error, "retry-after")) is not None:
        return max(after, 1.0)
    if _header(error, "x-ratelimit-remaining") == 0 and (reset := _header(error, "x-ratelimit-reset")):
        return max(reset - time.time(), 0.0) + 1
    if error.status == 429 or re.search(r"rate limit|abuse detection", _message(error), re.IGNORECASE):
        return 60 * 2.0 ** (attempt - 1)
    return None


def _header(error: GithubException, name: str) -> float | None:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float((error.headers or {}).get(name, ""))) < math.inf:
            return number
    return None


def _message(error: GithubException) -> str:
    return str((isinstance(error.data, dict) and error.data.get("message")) or "no message")
