import pytest

from harness.models import CHAT_MODEL


@pytest.fixture
def client(connect, real_stack):
    """Each client in turn, on the shared real worker."""
    return connect(real_stack, model=CHAT_MODEL)


@pytest.fixture(scope="session")
def real_client(real_stack):
    return real_stack.new_client(model=CHAT_MODEL)
