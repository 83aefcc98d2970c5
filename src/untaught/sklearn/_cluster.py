"""k-means with scikit-learn's parameters."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.randomness import RandomState
from untaught._checks.errors import warn
from untaught._checks.parameters import auto_or, check_choice, check_flag, check_integer, check_real
from untaught._tables.frames import Table
from untaught.cluster.kmeans import model
from untaught.sklearn._translation import Translated

Start = str | Callable[..., ArrayLike] | ArrayLike


class _Lloyd(Translated, model.KMeans):
    metric, refine = "euclidean", False
    _random_starts = 10  # what n_init="auto" means, unless the start is k-means++

    def _translation(self) -> dict[str, Any]:
        check_integer("max_iter", self.max_iter, 1, 2**62)
        n_init = auto_or(check_integer, "n_init", self.n_init)
        if isinstance(self.init, str):
            is_random = check_choice("init", self.init, ("k-means++", "random")) == "random"
        elif not (is_random := callable(self.init)) and n_init not in (None, 1):
            warn(
                f"init gives the centres, so there is one start and not {n_init=}.", RuntimeWarning
            )
        return {"n_init": n_init or (self._random_starts if is_random else 1)}

    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters. The arguments are those of `untaught.KMeans.fit`."""
        return self._run(model.KMeans.fit, X, y, sample_weight)

    def fit_predict(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return each row's cluster. The arguments are those of `fit`."""
        return self.fit(X, y, sample_weight).labels_

    def fit_transform(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and return each row's distance to each centre. The arguments are those of `fit`."""
        return self.fit(X, y, sample_weight).transform(X)


class KMeans(_Lloyd):
    """``sklearn.cluster.KMeans``: Lloyd's algorithm, without the local search of `untaught.KMeans`.

    `algorithm` and `copy_x` change nothing, since both algorithms have one result and X is never
    modified.

    Examples
    --------
    >>> from untaught.sklearn import KMeans
    >>> KMeans(2, init=[[0], [9]], algorithm="elkan").fit_predict([[0], [1], [10]]).tolist()
    [0, 0, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Start = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: RandomState = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm

    def _translation(self) -> dict[str, Any]:
        check_flag("copy_x", self.copy_x)
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        return super()._translation()


class MiniBatchKMeans(_Lloyd):
    """``sklearn.cluster.MiniBatchKMeans``, whose `fit` makes each step on all the rows.

    So `batch_size` and `init_size` only tune a solver that is not used. `partial_fit` takes the
    batches that it is given, and with ``reassignment_ratio=0`` never moves a centre elsewhere.

    Examples
    --------
    >>> from untaught.sklearn import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0], [9]])
    >>> model.partial_fit([[0], [10]]).partial_fit([[1], [11]]).cluster_centers_.ravel().tolist()
    [0.5, 10.5]
    """

    _random_starts = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Start = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: RandomState = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio

    def _translation(self) -> dict[str, Any]:
        check_integer("batch_size", self.batch_size)
        check_flag("compute_labels", self.compute_labels)
        ours = super()._translation()
        if self.init_size is not None:
            check_integer("init_size", self.init_size)
        if self.max_no_improvement is not None:  # which asks for a stop short of convergence
            check_integer("max_no_improvement", self.max_no_improvement, 0)
            ours["tol"] = self.tol or 1e-4
        check_real("reassignment_ratio", self.reassignment_ratio, at_least=0)
        return ours

    def partial_fit(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take in one batch. The arguments are those of `fit`."""
        refine = "auto" if self.reassignment_ratio else False
        return self._run(model.KMeans.partial_fit, X, y, sample_weight, resume=True, refine=refine)

    @property
    def n_steps_(self) -> int:
        return self.n_iter_
