from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pytest

from tests.contract import blobs, named
from untaught import ARIMA, PCA, KMeans


@pytest.mark.parametrize(
    ("model", "count"),
    [
        (KMeans(3), lambda model: model.cluster_sizes_.sum()),
        (PCA(2), lambda model: model.n_samples_),
    ],
)
def test_batches_from_many_threads_are_all_kept(model, count):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.partial_fit, np.split(blobs(20_000), 400)))
    assert count(model) == 20_000


def test_updates_from_many_threads_are_all_kept(rng):
    model = ARIMA((1, 0, 0)).fit(rng.standard_normal(50))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(model.update, rng.standard_normal((400, 1))))
    assert len(model.residuals_) == 450


@pytest.mark.parametrize("model", [KMeans(3), PCA(2)])
def test_a_dask_batch_with_columns_in_another_order_is_refused(model):
    table = named(blobs(60))
    with pytest.raises(ValueError, match="same order"):
        model.fit(table).partial_fit(dd.from_pandas(table.iloc[:, ::-1], npartitions=2))
