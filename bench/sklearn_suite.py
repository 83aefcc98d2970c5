"""Run scikit-learn's installed tests with our classes swapped in: `make test-sklearn`.

A test counts if it used one of ours. Those that use scikit-learn's private names, and those that
check the wording of a message or of printed output, are left out. It fails below 90%.
"""

import inspect
import re
import sys
from collections import Counter
from functools import wraps

import pytest
import sklearn
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics.cluster
import sklearn.mixture

import untaught.sklearn

MODULES = [
    "cluster.tests.test_k_means",
    "decomposition.tests.test_pca",
    "decomposition.tests.test_incremental_pca",
    "decomposition.tests.test_truncated_svd",
    "decomposition.tests.test_fastica",
    "mixture.tests.test_gaussian_mixture",
    "metrics.cluster.tests.test_unsupervised",
]
HOMES = sklearn.cluster, sklearn.decomposition, sklearn.mixture, sklearn.metrics.cluster
PRIVATE = re.compile(r"(?<![\w)\]\"'])_[a-z]\w+\(|\._[a-z]")
WORDING = re.compile(r"match=|capsys|StringIO|raise_message")
REQUIRED_SHARE = 0.9


class Swap:
    """The pytest plugin that swaps the names, and counts the results."""

    def __init__(self):
        self.used, self.counts = False, Counter()
        for name in untaught.sklearn.__all__:
            ours = getattr(untaught.sklearn, name)
            if inspect.isclass(ours):
                ours.__init__ = self.noting(ours.__init__)
            for home in HOMES:
                if hasattr(home, name):
                    setattr(home, name, ours if inspect.isclass(ours) else self.noting(ours))

    def noting(self, function):
        @wraps(function)
        def noted(*arguments, **options):
            self.used = True
            return function(*arguments, **options)

        return noted

    def pytest_collection_modifyitems(self, items):
        sources = {item: inspect.getsource(item.function) for item in items}
        items[:] = [
            i for i in items if not (PRIVATE.search(sources[i]) or WORDING.search(sources[i]))
        ]

    def pytest_runtest_setup(self):
        self.used = False

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and self.used and not report.skipped:
            self.counts[report.outcome] += 1


if __name__ == "__main__":
    swap = Swap()
    modules = [f"sklearn.{name}" for name in MODULES]
    options = ["-q", "--tb=no", "-c", "/dev/null", "-p", "no:cacheprovider", "-W", "ignore"]
    pytest.main([*options, *sys.argv[1:], "--pyargs", *modules], [swap])
    passed, total = swap.counts["passed"], swap.counts.total()
    print(f"scikit-learn {sklearn.__version__}: {passed} of {total} tests that use ours pass.")
    sys.exit(passed < REQUIRED_SHARE * total)
