"""Where a project's metadata says that its source is."""

import re
from collections.abc import Sequence

_FORGE = re.compile(r"https://(?:github\.com|gitlab\.com|codeberg\.org)/(?!sponsors/)[\w.-]+/[\w.-]+")
_SOURCE_LABELS = ("source", "source code", "repository", "code")


def repository_among(project_urls: Sequence[str], home_pages: Sequence[str]) -> str | None:
    """Takes the values of the `Project-URL` and `Home-page` fields."""
    links = [line.partition(",") for line in project_urls]
    stated = [url.strip() for label, _, url in links if label.strip().lower() in _SOURCE_LABELS]
    urls = [*stated, *home_pages, *(url.strip() for _, _, url in links)]
    repositories = [match[0] for match in map(_FORGE.match, urls) if match]
    repositories += [url for url in stated if re.fullmatch(r"https?://[\w.:/~-]+", url)]
    return next(iter(repositories), None)


def is_on_a_known_host(url: str) -> bool:
    return bool(_FORGE.fullmatch(url))
