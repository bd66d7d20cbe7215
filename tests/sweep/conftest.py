import pytest

from tests.world.github import TOKEN, GitHub, aim_at
from tests.world.sweep import SweepFixture


@pytest.fixture
def sweep(workspace, monkeypatch):
    github = GitHub()
    aim_at(github.url, TOKEN, monkeypatch)
    yield SweepFixture(workspace, github)
    github.close()
