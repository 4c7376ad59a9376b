import pytest

from tests.support.clock import FakeClock
from tests.support.ranks import sharing_launches


@pytest.fixture(scope="module")
def shared_ranks():
    """One launch serves all tests of a module that asks for this."""
    with sharing_launches():
        yield


@pytest.fixture
def clock():
    return FakeClock()
