"""How often a scan of k-means finds the true k of generated tables: `python -m bench.choosing`."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import pdist

from untaught import KMeans, scan_clusters

KINDS = "equal", "unequal", "outliers", "cloud", "close"


def known_table(seed):
    """A kind of table, the table, and its number of groups, 4.5 to 12 deviations apart."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, d = rng.choice([150, 400, 1000, 2500]), rng.choice([2, 3, 5, 10, 20, 50, 200])
    k = rng.integers(2, 9)
    if kind == "cloud":
        draw = [rng.normal, rng.uniform, rng.exponential][seed % 3]
        return kind, draw(size=(n, d)) * rng.uniform(0.5, 2, d), 1
    centers = rng.normal(size=(k, d))
    centers *= (rng.uniform(4.5, 6) if kind == "close" else rng.uniform(6, 12)) / pdist(
        centers
    ).min()
    shares = rng.dirichlet(np.full(k, 3 if kind == "unequal" else 200))
    labels = rng.choice(k, n, p=0.8 * shares + 0.2 / k)
    X = rng.normal(size=(n, d))
    X = centers[labels] + X * (rng.uniform(0.6, 1.4, (k, d))[labels] if kind == "unequal" else 1)
    if kind == "outliers":
        X[: rng.integers(1, 5)] *= rng.uniform(3, 30)
    return kind, X, k


def is_right(X, k):
    return scan_clusters(KMeans(random_state=0), X, n_resamples=0).suggested_k == k


if __name__ == "__main__":
    results = defaultdict(list)
    for kind, X, k in map(known_table, range(3000, 3400)):
        results[kind].append(is_right(X, k))
    for kind, right in [*results.items(), ("all", list(results.values()))]:
        print(f"{kind:9}{np.mean(right):.0%}")
