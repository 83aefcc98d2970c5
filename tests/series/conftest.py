import pytest

from tests.series.reference import SERIES


@pytest.fixture(params=SERIES)
def classic(request):
    """One of ten classic series, with R's answers on it."""
    return SERIES[request.param]
