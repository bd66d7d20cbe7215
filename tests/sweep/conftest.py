import pytest

from tests.world.github import TOKEN, GitHub, use_github_at
from tests.world.sweep import SweepFixture


@pytest.fixture
def sweep(workspace, monkeypatch):
    github = GitHub()
    use_github_at(github.url, TOKEN, monkeypatch)
    yield SweepFixture(workspace, github)
    github.close()
