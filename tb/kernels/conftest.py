import pytest

import opendpu


@pytest.fixture(params=["model", "sim"])
def ctx(request):
    options = {"stalls": 0.1, "seed": 3} if request.param == "sim" else {}
    with opendpu.Context(f"{request.param}:m64w4", memory_bytes=1 << 24, **options) as context:
        yield context


@pytest.fixture
def model():
    with opendpu.Context("model:m64w4", memory_bytes=1 << 24) as context:
        yield context
