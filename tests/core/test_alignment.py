import numpy as np
import pytest

from tests.contract import blobs, named
from untaught import CategoricalMixture, FuzzyCMeans, GaussianMixture, KMeans, backend

TABLE = named(blobs(60))
SHUFFLED_CENTERS = TABLE[:3].iloc[:, ::-1]


@pytest.mark.parametrize(
    "call",
    [
        KMeans(3, init=SHUFFLED_CENTERS).fit,
        FuzzyCMeans(3, init=SHUFFLED_CENTERS).fit,
        GaussianMixture(3, means_init=SHUFFLED_CENTERS).fit,
        lambda X: backend.assign(X, SHUFFLED_CENTERS),
        lambda X: backend.fuzzy_memberships(X, SHUFFLED_CENTERS),
    ],
)
def test_centres_with_columns_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match="columns of X in another order"):
        call(TABLE)


@pytest.mark.parametrize("model", [KMeans, FuzzyCMeans, GaussianMixture, CategoricalMixture])
def test_weights_with_rows_in_another_order_are_refused(model):
    with pytest.raises(ValueError, match="same labels in a different order"):
        model(2).fit(np.sign(TABLE).iloc[::-1], sample_weight=TABLE["c0"].abs())
