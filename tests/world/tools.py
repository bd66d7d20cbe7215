"""The real pytest, packed as wheels from the copy that is running, so that tests need no network."""

import functools
from importlib.metadata import distribution

from tests.world.wheels import Dist

NEEDS = ("pluggy", "iniconfig", "packaging", "pygments")
LEXER_FILES = ("__init__", "_mapping", "python", "diff")  # Of the 250 lexers in pygments, pytest uses two.


@functools.cache
def pytest_wheels():
    return [_packed("pytest", NEEDS), *map(_packed, NEEDS)]


def _packed(name, requires=()):
    installed = distribution(name)
    sources = [file for file in installed.files if file.suffix == ".py" and ".." not in file.parts]
    kept = [file for file in sources if "lexers" not in file.parts or file.stem in LEXER_FILES]
    files = {str(file): file.read_text() for file in kept}
    dist = Dist(name, installed.version, files, requires, "2020-01-01T00:00:00Z")
    if points := installed.read_text("entry_points.txt"):
        dist.files[f"{dist.stem}.dist-info/entry_points.txt"] = points
    return dist
