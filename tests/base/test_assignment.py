import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from untaught._base.assignment import Editable, ReadOnly, derived
from untaught._base.estimator import Estimator, continued_fit, fresh_fit


class Line(Estimator):
    slopes_ = Editable()
    offsets_ = Editable()
    errors_ = ReadOnly()

    @fresh_fit
    def fit(self):
        self.slopes_, self.offsets_, self.errors_ = np.ones(3), [np.zeros(2)], np.zeros(3)
        self.adopted_ = []
        return self

    @continued_fit
    def partial_fit(self):
        self.slopes_ = self.slopes_ + 1
        return self

    def _adopt(self, names):
        self.adopted_ = [*self.adopted_, names]
        self.slopes_ = np.asarray(self.slopes_, float)
        if self.slopes_.min() < 0:
            raise ValueError("slopes_ must not be negative.")

    @derived
    def _packed(self):
        return [self.slopes_.sum() + self.offsets_[0].sum()]

    def total(self):
        self._check_fitted()
        return self._packed[0]


@pytest.fixture
def line():
    line = Line().fit()
    assert line.total() == 3
    return line


def test_a_fit_or_a_reading_is_no_edit(line):
    form = line._packed
    assert line.slopes_.sum() == line.total() == 3
    assert line._packed is form
    assert line.partial_fit().total() == 6
    assert line.adopted_ == []


def test_assignments_and_edits_are_adopted_in_their_order(line):
    line.offsets_[0][1] = 10
    line.slopes_ = [1, 2, 3]
    assert line.total() == line.total() == 16
    assert line.adopted_ == [["offsets_", "slopes_"]]


def test_an_array_is_watched_for_as_long_as_a_view_of_it_is_held(line):
    view = line.slopes_[1:]
    for value in range(3):
        view[:] = value
        assert line.total() == line.total() == 1 + 2 * value
    del view
    assert line.total() == 5
    assert "slopes_" not in line._ledger.snapshots


def test_any_edit_of_a_large_array_is_seen(isa, line, rng):
    slopes = line.slopes_ = rng.random(10_001)
    line.total()
    for places in 0, 10_000, [5, 133], slice(None), *rng.integers(10_001, size=50):
        slopes[places] *= 2
        assert line.total() == line.total() == slopes.sum()
    assert len(line.adopted_) == 55


def test_an_array_in_a_list_is_watched_while_it_is_held(line):
    inner = line.offsets_[0]
    for value in range(3):
        inner[0] = value
        assert line.total() == line.total() == 3 + value
    del inner
    assert line.total() == 5
    assert not line._ledger.snapshots


def test_an_assigned_array_is_watched_too(line):
    line.slopes_ = mine = np.full(3, 2.0)
    assert line.total() == 6
    mine[0] = 0
    assert line.total() == 4


def test_a_refused_edit_is_refused_until_it_is_mended(line):
    line.slopes_[0] = -1
    for use in line.total, line.total, line.partial_fit:
        with pytest.raises(ValueError, match="negative"):
            use()
    line.slopes_[0] = 5
    assert line.total() == 7


def test_a_read_only_attribute_refuses_at_once(line):
    with pytest.raises(AttributeError, match=r"errors_ cannot be assigned\. Assign slopes_"):
        line.errors_ = np.ones(3)
    with pytest.raises(ValueError, match="read-only"):
        line.errors_[0] = 1
    assert line.total() == 3
    assert not hasattr(Line(), "errors_")


@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_has_the_edits_and_a_form_of_its_own(line, twin):
    line.slopes_[0] = 2
    other = twin(line)
    assert other.total() == 4
    assert other.adopted_ == [["slopes_"]]
    other.slopes_[1] = 2
    assert other.total() == 5
    assert line.total() == line.slopes_.sum()


def test_threads_adopt_an_edit_once(line):
    line.slopes_[:] = 2
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: line.total(), range(64))) == {6}
    assert line.adopted_ == [["slopes_"]]
