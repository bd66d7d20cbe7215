"""Finds a project's source repository among the URLs in its metadata."""

import re
from collections.abc import Sequence

_HOSTED_REPOSITORY = re.compile(r"https://(?:github\.com|gitlab\.com|codeberg\.org)/(?!sponsors/)[\w.-]+/[\w.-]+")
_SOURCE_LABELS = ("source", "source code", "repository", "code")


def repository_among(project_urls: Sequence[str], home_pages: Sequence[str]) -> str | None:
    """Choose from the values of the `Project-URL` fields ("label, URL") and of the `Home-page` fields."""
    links = [value.partition(",") for value in project_urls]
    source_urls = [url.strip() for label, _, url in links if label.strip().lower() in _SOURCE_LABELS]
    for url in (*source_urls, *home_pages, *(url.strip() for _, _, url in links)):
        if repository := _HOSTED_REPOSITORY.match(url):
            return repository[0]
    return next((url for url in source_urls if re.fullmatch(r"https?://[\w.:/~-]+", url)), None)


def is_on_a_known_host(url: str) -> bool:
    return bool(_HOSTED_REPOSITORY.fullmatch(url))
