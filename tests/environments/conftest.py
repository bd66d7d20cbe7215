import pytest

from tests.world.venv_pool import VenvPoolFixture


@pytest.fixture
def pools(workspace, index):
    return VenvPoolFixture(workspace, index)
