"""Finds the URL of PyPI, or of the mirror that the user's uv or pip settings name."""

import configparser
import contextlib
import os
import re
import tomllib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from urllib.parse import quote, urlsplit

from platformdirs import user_config_path


def default_pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # This import takes 0.25 s, and a mirror's user does not need it.

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


def configured_pypi() -> str:
    """Return the first index URL in the environment, uv's settings or pip's settings, and otherwise PyPI's own."""
    for url in chain(_from_environment(), _from_uv_settings(), _from_pip_settings()):
        if isinstance(url, str) and url.startswith(("http://", "https://")):
            return url.rstrip("/")
    return default_pypi()


def _from_environment() -> Iterator[object]:
    default_index = os.environ.get("UV_DEFAULT_INDEX", "")
    named = re.fullmatch(r"(?P<name>[\w.-]+)=(?P<url>.+)", default_index)
    yield _with_credentials(named["url"], named["name"]) if named else default_index
    yield os.environ.get("UV_INDEX_URL")
    yield os.environ.get("PIP_INDEX_URL")


def _from_uv_settings() -> Iterator[object]:
    for file in (os.environ.get("UV_CONFIG_FILE"), user_config_path("uv") / "uv.toml", "/etc/uv/uv.toml"):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            settings = tomllib.loads(Path(file or "").read_text())
            for index in settings.get("index", []):
                if index.get("default"):
                    yield _with_credentials(index.get("url", ""), index.get("name", ""))
            yield settings.get("pip", {}).get("index-url") or settings.get("index-url")


def _from_pip_settings() -> Iterator[object]:
    user_files = (Path.home() / ".pip" / "pip.conf", user_config_path("pip") / "pip.conf")
    settings = configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error, ValueError):
        settings.read(["/etc/xdg/pip/pip.conf", "/etc/pip.conf", *user_files, os.environ.get("PIP_CONFIG_FILE", "")])
        for section in ("install", "global"):
            yield settings.get(section, "index-url", fallback=None)


def _with_credentials(url: str, index_name: str) -> str:
    """Add the credentials that uv would take from `UV_INDEX_<NAME>_USERNAME` and `UV_INDEX_<NAME>_PASSWORD`."""
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', index_name.upper())}_"
    user, password = (quote(os.environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)
