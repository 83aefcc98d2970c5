"""How often a scan of k-means finds the true k of generated tables: `python -m bench.choosing`."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import pdist

from untaught import KMeans, scan_clusters

KINDS = "equal", "unequal", "outliers", "cloud", "close", "tails", "skewed", "stretched", "rare"


def known_table(seed):
    """A kind of table, the table, and its number of groups, 4.5 to 12 deviations apart."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    n, d = rng.choice([150, 400, 1000, 2500]), rng.choice([2, 3, 5, 10, 20, 50, 200])
    k = rng.integers(2, 9)
    if kind == "cloud":
        draw = rng.choice([rng.normal, rng.uniform, rng.exponential])
        return kind, draw(size=(n, d)) * rng.uniform(0.5, 2, d), 1
    centers = rng.normal(size=(k, d))
    gap = rng.uniform(4.5, 6) if kind == "close" else rng.uniform(6, 12)
    centers *= gap / pdist(centers).min()
    shares = 0.8 * rng.dirichlet(np.full(k, 3 if kind == "unequal" else 200)) + 0.2 / k
    shares = np.geomspace(1, 0.1, k) if kind == "rare" else shares
    labels = rng.choice(k, n, p=shares / shares.sum())
    X = rng.exponential(size=(n, d)) if kind == "skewed" else rng.normal(size=(n, d))
    if kind == "unequal":
        X *= rng.uniform(0.6, 1.4, (k, d))[labels]
    elif kind == "tails":  # Student's t, with 5 degrees of freedom and variance 1
        X /= np.sqrt(rng.chisquare(5, (n, 1)) / 3)
    elif kind == "stretched":
        X *= np.geomspace(1.5, 0.2, d)
    X += centers[labels]
    if kind == "outliers":
        X[: rng.integers(1, 5)] *= rng.uniform(3, 30)
    return kind, X, k


def are_right(X, k):
    """Whether the scan's suggestion is k, and whether the highest silhouette is at k."""
    scan = scan_clusters(KMeans(random_state=0), X, n_resamples=0)
    return scan.suggested_k == k, scan.ks[scan["silhouette"].argmax()] == k


if __name__ == "__main__":
    results = defaultdict(list)
    for kind, X, k in map(known_table, range(9000, 9450)):
        results[kind].append(are_right(X, k))
    print("          scan  silhouette")
    for kind, right in [*results.items(), ("all", np.vstack(list(results.values())))]:
        print("{:10}{:4.0%}{:12.0%}".format(kind, *np.mean(right, axis=0)))
