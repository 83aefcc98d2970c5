import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from tests.contract import threads
from untaught import GaussianMixture
from untaught._checks.errors import holding_warnings, warn
from untaught._runtime.tasks import side_by_side


def test_a_warning_points_at_the_callers_line(iris):
    with pytest.warns(UserWarning) as caught:
        make_pipeline(GaussianMixture(3, max_iter=1, random_state=0)).fit(iris)
    assert {warning.filename for warning in caught} == {__file__}


def test_work_side_by_side_keeps_the_callers_settings():
    def work():
        warn("trial")
        return np.geterr()["over"]

    with threads(2), holding_warnings() as held, np.errstate(over="ignore"):
        assert list(side_by_side([work, work], 2)) == ["ignore", "ignore"]
    assert list(map(str, held)) == ["trial", "trial"]
