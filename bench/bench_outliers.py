import numpy as np
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from bench.conftest import by
from untaught import OutlierDetector


@pytest.mark.parametrize(("n_samples", "n_features"), [(500, 8), (5000, 100), (200_000, 16)])
@by("untaught", "scikit-learn")
def test_outliers(measure, library, n_samples, n_features):
    rng = np.random.default_rng(0)
    centers = 3 * rng.standard_normal((5, n_features))
    X = centers[rng.integers(5, size=n_samples)] + rng.standard_normal((n_samples, n_features))
    odd = rng.random(n_samples) < 0.02
    X[odd] += 1.5 * rng.standard_normal((odd.sum(), n_features))
    model = (OutlierDetector if library == "untaught" else IsolationForest)(random_state=0)
    measure(
        f"Outliers, fit and score: {n_samples:,} × {n_features}",
        lambda: model.fit(X).score_samples(X),
        lambda scores: roc_auc_score(odd, -scores),
    )
