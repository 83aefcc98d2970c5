import json
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from untaught import _kernels

pytest.register_assert_rewrite("tests.contract", "tests.contract_inputs", "tests.contract_routes")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=_kernels.machine.instruction_sets())
def isa(request):
    """Runs the test once for each instruction set that this machine and build have."""
    chosen = _kernels.isa
    _kernels.use(request.param)
    yield request.param
    _kernels.use(chosen)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def iris_r():
    """R's answers on iris."""
    return json.loads((Path(__file__).parent / "reference" / "iris_r.json").read_text())


@pytest.fixture
def iris(iris_r):
    return np.array(iris_r["iris"]["data"])


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell's background job ignores SIGINT, and the tests of Ctrl-C would then never end."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
