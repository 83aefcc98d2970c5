import numpy as np
import pytest

from tests.contract import blobs, named
from untaught import (
    CategoricalMixture,
    FuzzyCMeans,
    GaussianMixture,
    KMeans,
    backend,
    compare_with_classes,
    scan_clusters,
    silhouette_score,
)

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


@pytest.mark.parametrize(
    "call",
    [
        lambda labels: silhouette_score(TABLE, labels),
        lambda labels: silhouette_score(TABLE, labels.to_numpy(), sample_weight=labels + 1),
        lambda labels: scan_clusters(KMeans(), TABLE, sample_weight=labels + 1),
        lambda labels: compare_with_classes(labels, TABLE["c0"] > 0),
    ],
)
def test_labels_with_rows_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match="same labels in a different order"):
        call((TABLE["c1"] > 0).iloc[::-1])
