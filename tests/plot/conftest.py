import matplotlib
import pytest
from matplotlib import pyplot
from sklearn.datasets import load_iris

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def flowers():
    return load_iris(as_frame=True).data


@pytest.fixture(scope="session")
def species():
    iris = load_iris()
    return iris.target_names[iris.target]
