import pickle

import numpy as np
import pytest

from untaught._runtime.passes import Passes


def count_shards(scratch, sums):
    sums[:, 0] += 1


@pytest.mark.parametrize("shape", [(5,), (3, 7)])
def test_sums_of_blocks_of_any_sizes_add_up(shape):
    passes = Passes(10**6, 1e4, 10, np.float32)
    totals = [passes.sum(count_shards, size, shape) for size in (10**6, 1, 10**6, 1000)]
    assert {total.shape for total in totals} == {shape}
    assert totals[0].flat[0] == totals[2].flat[0] > totals[3].flat[0] > totals[1].flat[0] == 1


def test_a_block_gets_the_whole_team_or_one_thread():
    passes = Passes(10**6, 1e4, 10, np.float32)
    assert {len(passes.scratch(10**power)) for power in range(7)} == {1, passes.n_threads}


def test_scratch_does_not_travel():
    assert len(pickle.dumps(Passes(10**6, 1e4, 10**6, np.float64))) < 1000
