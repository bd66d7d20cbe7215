"""Where PyPI is, by the user's uv or pip settings."""

import configparser
import contextlib
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, urlsplit

from platformdirs import user_config_path


def default_pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # A quarter of a second, which a mirror's user is spared.

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


def configured_pypi() -> str:
    urls = (url for url in _settings() if isinstance(url, str) and url.startswith(("http://", "https://")))
    return (next(urls, None) or default_pypi()).rstrip("/")


def _with_credentials(url: str, name: str) -> str:
    """uv takes a named index's user and password from `UV_INDEX_<NAME>_USERNAME` and `_PASSWORD`."""
    prefix = f"UV_INDEX_{re.sub('[^A-Z0-9]', '_', name.upper())}_"
    user, password = (quote(os.environ.get(prefix + part, ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (user or password) or "@" in urlsplit(url).netloc:
        return url
    return url.replace("://", f"://{user}:{password}@", 1)


def _settings() -> Iterator[object]:
    default = os.environ.get("UV_DEFAULT_INDEX", "")
    named = re.fullmatch(r"([\w.-]+)=(.+)", default)
    yield _with_credentials(named[2], named[1]) if named else default
    yield from map(os.environ.get, ("UV_INDEX_URL", "PIP_INDEX_URL"))
    for file in (os.environ.get("UV_CONFIG_FILE"), user_config_path("uv") / "uv.toml", "/etc/uv/uv.toml"):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            table = tomllib.loads(Path(file or "").read_text())
            defaults = (index for index in table.get("index", []) if index.get("default"))
            yield from (_with_credentials(index.get("url", ""), index.get("name", "")) for index in defaults)
            yield table.get("pip", {}).get("index-url") or table.get("index-url")
    homes = (Path.home() / ".pip" / "pip.conf", user_config_path("pip") / "pip.conf")
    pip = configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error, ValueError):
        pip.read(["/etc/xdg/pip/pip.conf", "/etc/pip.conf", *homes, os.environ.get("PIP_CONFIG_FILE", "")])
        yield from (pip.get(section, "index-url", fallback=None) for section in ("install", "global"))
