"""A benchmark is a test marked `by("contender")` that calls the `measure` fixture."""

import time

import numpy as np
import pytest

from bench.targets import target_of

SLOW_SECONDS = 5.0  # a call this slow needs no warm-up, and is timed once


def pytest_addoption(parser):
    parser.addoption("--by", help="run only this contender's benchmarks")
    parser.addoption("--targets", action="store_true", help="only the jobs that have a target")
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
    elif name := config.getoption("--by"):
        items[:] = [item for item in items if contender(item) == name]


@pytest.fixture
def measure(benchmark, pytestconfig):
    """`measure(job, call, quality)` times `call()`, best of several after a warm-up.

    Rows of the table are matched by `job`. `quality(result)` gives figures to show beside the
    time. The rounds take about `budget` seconds.
    """

    def run(job, call, quality=None, budget=1.0):
        if pytestconfig.getoption("--targets") and target_of(job) is None:
            pytest.skip("no target")
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        if seconds > SLOW_SECONDS:
            benchmark.extra_info["seconds"] = seconds
            benchmark.pedantic(lambda: None)
        else:
            rounds = min(max(int(budget / seconds), 2 if budget >= 1 else 1), 2000)
            result = benchmark.pedantic(call, rounds=rounds)
        figures = np.ravel(quality(result)).astype(float).tolist() if quality else []
        benchmark.extra_info.update(job=job, quality=figures)
        return result

    return run
