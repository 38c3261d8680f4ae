import pytest

from tests.support.webhooks import receiving


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server
