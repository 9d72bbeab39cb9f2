import pytest

from . import control
from .harness import Gpu, call


@pytest.fixture
def gpu():
    if not control.active():
        pytest.skip("needs `make cudasim` and LD_LIBRARY_PATH=build/cudasim")
    call("cudaSetDevice", 0)
    control.reset()
    owner = Gpu()
    yield owner
    control.reset()
    owner.close()
    call("cudaSetDevice", 0)
