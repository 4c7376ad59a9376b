import pytest

from tests.support.gpus import RealGpu, VirtualGpu


@pytest.fixture(params=["virtual", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    return VirtualGpu(monkeypatch) if request.param == "virtual" else RealGpu()
