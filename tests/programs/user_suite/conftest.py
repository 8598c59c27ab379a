import pytest


@pytest.fixture
def scale():
    return 10
