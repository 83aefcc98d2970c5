"""Independent component analysis, by FastICA (Hyvärinen 1999)."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import fresh_fit
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import ParameterError, warn
from untaught._checks.parameters import check_choice, check_flag, check_integer, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._tables.arrays import as_matrix
from untaught._tables.frames import Table
from untaught._tables.rows import Block
from untaught._tables.units import Units
from untaught.decompose._fastica import Contrast, find_rotation, updater
from untaught.decompose._solvers import signs
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, K, Reducer
from untaught.decompose.spread import SAVED_SPREAD, Spread
from untaught.storage.fields import COUNT, FLAG, SIZE, Added, Array, Maybe
from untaught.storage.schema import FLOAT, D, Schema


class ICA(Reducer):
    """Independent component analysis: separate a mixture into independent sources.

    The data is whitened by PCA, then rotated until each coordinate is as far from Gaussian as it
    can be. Sources have variance 1, and come in order of the variance that they explain. Two
    Gaussian sources cannot be told apart by any method.

    Parameters
    ----------
    n_components : int, float or None, default None
        The number of sources, or the share of the variance that they must reach. None takes as
        many as the data has independent columns: constant and redundant ones add none.
    algorithm : {"parallel", "deflation"}, default "parallel"
        Find all sources at once, or one after another, each of which takes on the errors before it.
    whiten : bool, default True
        If false, the columns are taken to be white already, and are only rotated.
    fun : {"logcosh", "exp", "cube"} or callable, default "logcosh"
        The measure of distance from the Gaussian. "exp" best resists outliers; "cube" is kurtosis.
        A function is given sources as rows, and returns g of each value and each row's mean g'.
    fun_args : dict or None, default None
        Keywords for that function, or ``{"alpha": a}`` for log cosh(a y), with a from 1 to 2.
    max_iter : int, default 200
    tol : float, default 1e-4
        Stop when no direction would turn by more than this, measured as 1 - cos(angle), and
        the steps are not growing.
    w_init : array-like of shape (n_components, n_components) or None, default None
        The first rotation of the white data. None draws one.
    random_state : int, Generator, RandomState or None, default None
        Seeds the first rotation.
    verbose : bool or None, default None
        Show a progress bar: always, never, or for long fits in a terminal or notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The unmixing matrix: the sources are ``(X - mean_) @ components_.T``.
    mixing_ : ndarray of shape (n_features, n_components)
        Each source's part in each column. The largest entry for a source is positive.
    whitening_ : ndarray of shape (n_components, n_features)
        The part of the unmixing matrix that comes before the rotation.
    mean_ : ndarray of shape (n_features,)
    n_components_, n_samples_, n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import numpy as np
    >>> from untaught import ICA
    >>> t = np.linspace(0, 60, 2000)
    >>> sources = np.column_stack([np.sin(t), np.sign(np.sin(2.7 * t))])
    >>> found = ICA(random_state=0).fit_transform(sources @ [[3, 2], [1, 2]])
    >>> np.corrcoef(found.T, sources.T)[:2, 2:].round(1) + 0
    array([[1., 0.],
           [0., 1.]])
    """

    components_: Editable[np.ndarray] = Editable()
    mixing_: Editable[np.ndarray] = Editable()
    mean_: Editable[np.ndarray] = Editable()
    _saved = Schema(
        {
            **SAVED_REDUCER,
            "n_components_": SIZE,
            "components_": Array(FLOAT, K, D),
            "mixing_": Array(FLOAT, D, K),
            "_units_": SAVED_UNITS,
            "mean_": Array(FLOAT, D),
            "n_iter_": COUNT,
            "converged_": FLAG,
            "whitening_": Added(Maybe(Array("f8", K, D))),
            "_spread_": SAVED_SPREAD,
        }
    )

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        algorithm: str = "parallel",
        whiten: bool = True,
        fun: Contrast = "logcosh",
        fun_args: Mapping[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: ArrayLike | None = None,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Find the sources. Each row of X is one moment, and each column one channel.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            An array, a DataFrame or a sparse matrix, without gaps.
        y : ignored
        """
        deflate = (
            check_choice("algorithm", self.algorithm, ("parallel", "deflation")) == "deflation"
        )
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        if not (whiten := check_flag("whiten", self.whiten)) and self.n_components is not None:
            raise ParameterError("With whiten=False, n_components must be None.")
        rows, axes = self._principal_axes(X, "n_components", self.n_components, False, whiten)
        size, dtype = self._count_sources(axes) if whiten else rows.n_features, rows.dtype
        vectors, deviations = axes.vectors[axes.is_real], np.sqrt(axes.variances[axes.is_real])
        if not whiten:
            vectors, deviations = np.eye(size), np.ones(size)

        whitening = Affine(axes.units, vectors, Units(size, scale=1 / deviations))
        white = Block(rows.dense().map(whitening.apply, whitening.row_work, (size,), dtype))
        update, start = updater(white, self.fun, self.fun_args), self._first_rotation(size)
        n_steps = max_iter * (size if deflate else 1)
        with Progress(self.verbose, "ICA", n_steps) as progress, blas_threads_for(size):
            rotation, n_iter, converged = find_rotation(
                update, start, deflate, max_iter, tol, progress
            )
        if not converged and tol > 0:
            warn(
                f"ICA did not converge in {max_iter} iterations. Several sources may be almost "
                "Gaussian: ask for fewer n_components, or raise max_iter.",
                ConvergenceWarning,
            )

        mixing = rotation * deviations @ vectors
        order = np.argsort(-np.linalg.norm(mixing, axis=1), kind="stable")
        flips = signs(mixing[order])[:, None]
        unmixing = flips * rotation[order] / deviations @ vectors
        in_range = np.abs(unmixing).max() <= np.finfo(dtype).max  # not for subnormal data
        self.components_ = unmixing.astype(dtype) if in_range else unmixing
        self.mixing_ = (flips * mixing[order]).T.astype(dtype, "C")
        self.whitening_ = vectors / deviations[:, None]
        self.mean_ = axes.moments.mean.astype(dtype)
        self.n_components_, self.n_iter_, self.converged_ = size, n_iter, converged
        self._units_, noise = axes.units, axes.noise(axes.variances.sum(), size, dtype)
        noise = noise if size < rows.n_features else deviations.min() ** 2
        self._spread_ = Spread(noise, np.zeros(size), np.eye(size))
        return self

    @derived
    def _encoder(self) -> Affine:
        return Affine(self._units_, self.components_.copy(), Units(len(self.components_)))

    @derived
    def _decoder(self) -> Affine:
        return Affine(Units(self.mixing_.shape[1]), self.mixing_.copy(), self._units_)

    def _first_rotation(self, size: int) -> np.ndarray:
        rng = as_generator(self.random_state)
        if self.w_init is None:
            return rng.standard_normal((size, size))
        start = as_matrix(self.w_init, "w_init", np.float64)
        if start.shape != (size, size):
            raise ValueError(f"w_init must have shape {size, size}, not {start.shape}.")
        return start

    def _count_sources(self, axes: Axes) -> int:
        rank = int(np.count_nonzero(axes.is_real))
        if rank == 0:
            raise ValueError("Every column of X is constant, so there are no sources to find.")
        if rank < len(axes.is_real) and self.n_components is not None:
            warn(
                f"n_components is {self.n_components}, but X has only {rank} independent columns, "
                f"so there are {rank} sources."
            )
        return rank
