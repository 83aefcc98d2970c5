"""scikit-learn's names, signatures and meanings, over untaught's models.

Change ``from sklearn.cluster import KMeans`` to ``from untaught.sklearn import KMeans``.
A parameter that only picks or tunes a solver is checked and accepted, since our solvers converge.
Every other is honoured, or refused.
"""

from untaught.sklearn._cluster import KMeans, MiniBatchKMeans
from untaught.sklearn._decomposition import PCA, FastICA, IncrementalPCA, TruncatedSVD
from untaught.sklearn._metrics import silhouette_samples, silhouette_score
from untaught.sklearn._mixture import GaussianMixture

__all__ = [
    "PCA",
    "FastICA",
    "GaussianMixture",
    "IncrementalPCA",
    "KMeans",
    "MiniBatchKMeans",
    "TruncatedSVD",
    "silhouette_samples",
    "silhouette_score",
]
