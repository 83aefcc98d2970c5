"""A benchmark is a test marked `by("contender")` that calls the `measure` fixture."""

import json
import re
import time

import numpy as np
import pytest

from bench.targets import target_of

SLOW_SECONDS = 5.0  # a call this slow needs no warm-up, and is timed once
SPIN_SECONDS = 0.15  # for which another library's idle threads keep a core busy
QUICK_CONTENDERS = "untaught", "NumPy", "scikit-learn"
QUICK = [  # the rows of the default table, each a pattern for its benchmarks' names
    r"test_lloyd\[pixels",
    r"test_lloyd\[table",
    r"test_default_fit\[pixels",
    r"test_restarts",
    r"test_use\[table-predict-",
    r"test_fuzzy\w*\[\(100000, 16, 10, 'float64', 2\)",
    r"test_gaussian\w*\[\(100000, 16, 8, 'float64', 'full'\)",
    r"test_gaussian\w*\[\(100000, 16, 8, 'float64', 'diag'\)",
    r"test_categorical\w*\[\(100000, 30, 2, 8\)",
    r"test_silhouette\w*\[10000-16-",
    r"test_outliers\[.*-5000-",
    r"test_pca_fit\w*\[tall[-\]]",
    r"test_pca_transform\w*\[tall-None",
    r"test_ica\w*\[mixture0",
    r"test_arima_given.*airline",
]


def pytest_addoption(parser):
    parser.addoption("--by", help="run only this contender's benchmarks")
    parser.addoption("--targets", action="store_true", help="only the jobs that have a target")
    parser.addoption("--quick", action="store_true", help="a few jobs, row by row")
    parser.addoption("--list-contenders", action="store_true")


def by(*contenders):
    """Run one benchmark for each contender, whose name it gets as `library`."""
    marked = [pytest.param(name, marks=pytest.mark.by(name)) for name in contenders]
    return pytest.mark.parametrize("library", marked)


def contender(item):
    return item.get_closest_marker("by").args[0]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--list-contenders"):
        for name in dict.fromkeys(map(contender, items)):
            print(f"\ncontender: {name}")
        items.clear()
    elif config.getoption("--quick"):
        ours = [item for item in items if contender(item) in QUICK_CONTENDERS]
        items[:] = [item for row in QUICK for item in ours if re.match(row, item.name)]
    elif name := config.getoption("--by"):
        items[:] = [item for item in items if contender(item) == name]


@pytest.fixture
def measure(request, pytestconfig, capsys):
    """`measure(job, call, quality)` times `call()`, best of several after a warm-up.

    Rows of the table are matched by `job`. `quality(result)` gives figures to show beside the
    time. The rounds take about `budget` seconds.
    """

    def run(job, call, quality=None, budget=1.0):
        if pytestconfig.getoption("--targets") and target_of(job) is None:
            pytest.skip("no target")
        slow = SLOW_SECONDS
        if pytestconfig.getoption("--quick"):  # the contenders share a process
            time.sleep(SPIN_SECONDS)
            budget, slow = 0.3, 0.5
        result, seconds = timed(call)
        if seconds < slow:
            rounds = min(max(int(budget / seconds), 2 if budget >= 1 else 1), 2000)
            seconds = min(timed(call)[1] for _ in range(rounds))
        figures = np.ravel(quality(result)).astype(float).tolist() if quality else []
        entry = {"job": job, "by": contender(request.node), "seconds": seconds, "quality": figures}
        with capsys.disabled():
            print("\nresult:", json.dumps(entry), flush=True)
        return result

    return run


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start
