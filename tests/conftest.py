import pytest
import torch

from tests.support.clock import FakeClock
from tests.support.ranks import sharing_launches


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="module")
def shared_ranks():
    """One launch serves all tests of a module that asks for this."""
    with sharing_launches():
        yield


@pytest.fixture
def clock():
    return FakeClock()
