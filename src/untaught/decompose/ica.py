"""Independent component analysis, by FastICA (Hyvärinen 1999)."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import fresh_fit
from untaught._base.iteration import converge
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._checks.errors import warn
from untaught._checks.parameters import check_choice, check_integer, check_real
from untaught._runtime.blas import blas_threads_for
from untaught._runtime.passes import Passes
from untaught._tables.frames import Table
from untaught._tables.rows import Block
from untaught._tables.units import Units
from untaught.decompose._solvers import nearest_rotation, signs
from untaught.decompose.affine import Affine
from untaught.decompose.axes import Axes
from untaught.decompose.reducer import SAVED_REDUCER, SAVED_UNITS, K, Reducer
from untaught.decompose.spread import SAVED_SPREAD, Spread
from untaught.decompose.sums import contrast_passes, contrast_sums
from untaught.storage.fields import COUNT, FLAG, SIZE, Array
from untaught.storage.schema import FLOAT, D, Schema

# When a step takes back this much of the one before, steps are halved; they then grow again.
REBOUND, RECOVERY = 0.7, 1.25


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
    fun : {"logcosh", "exp", "cube"}, default "logcosh"
        The measure of distance from the Gaussian. "exp" best resists outliers; "cube" is kurtosis.
    max_iter : int, default 200
    tol : float, default 1e-4
        Stop when no direction would turn by more than this, measured as 1 - cos(angle), and
        the steps are not growing.
    random_state : int, Generator, RandomState or None, default None
        Seeds the first rotation.
    verbose : bool or None, default None
        Show a progress bar: always, never, or for long fits in a terminal or notebook.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        The unmixing matrix: the sources are ``(X - mean_) @ components_.T``.
    mixing_ : ndarray of shape (n_features, n_components_)
        Each source's part in each column. The largest entry for a source is positive.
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
            "_spread_": SAVED_SPREAD,
        }
    )

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        fun: str = "logcosh",
        max_iter: int = 200,
        tol: float = 1e-4,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.fun = fun
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    @fresh_fit
    def fit(self, X: Table, y: object = None) -> Self:
        """Find the sources. Each row of X is one moment, and each column one channel."""
        fun = check_choice("fun", self.fun, ("logcosh", "exp", "cube"))
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        rng = as_generator(self.random_state)
        rows, axes = self._principal_axes(X, "n_components", self.n_components, scale=False)
        size, dtype = self._count_sources(axes), rows.dtype
        vectors, deviations = axes.vectors[axes.is_real], np.sqrt(axes.variances[axes.is_real])

        whitening = Affine(axes.units, vectors, Units(size, scale=1 / deviations))
        white = Block(rows.map(whitening.apply, whitening.row_work, (size,), dtype))
        with Progress(self.verbose, "ICA", max_iter) as progress, blas_threads_for(size):
            start = nearest_rotation(rng.standard_normal((size, size)))
            step = partial(
                _fixed_point_step, contrast_passes(rows.n_samples, size, dtype), white, fun
            )
            run = converge(step, _Iterate(start, np.zeros_like(start)), max_iter, tol, progress)
        if not run.converged and tol > 0:
            warn(
                f"ICA did not converge in {max_iter} iterations. Several sources may be almost "
                "Gaussian: ask for fewer n_components, or raise max_iter.",
                ConvergenceWarning,
            )

        mixing = run.state.rotation * deviations @ vectors
        order = np.argsort(-np.linalg.norm(mixing, axis=1), kind="stable")
        flips = signs(mixing[order])[:, None]
        unmixing = flips * run.state.rotation[order] / deviations @ vectors
        in_range = np.abs(unmixing).max() <= np.finfo(dtype).max  # not for subnormal data
        self.components_ = unmixing.astype(dtype) if in_range else unmixing
        self.mixing_ = (flips * mixing[order]).T.astype(dtype, "C")
        self.mean_ = axes.moments.mean.astype(dtype)
        self.n_components_, self.n_iter_, self.converged_ = size, run.n_iter, run.converged
        self._units_, noise = axes.units, axes.noise(axes.variances.sum(), size, dtype)
        self._spread_ = Spread(noise, np.zeros(size), np.eye(size))
        return self

    @derived
    def _encoder(self) -> Affine:
        return Affine(self._units_, self.components_.copy(), Units(len(self.components_)))

    @derived
    def _decoder(self) -> Affine:
        return Affine(Units(self.mixing_.shape[1]), self.mixing_.copy(), self._units_)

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


@dataclass(frozen=True)
class _Iterate:
    rotation: np.ndarray
    move: np.ndarray  # from the previous rotation to its undamped update
    change: float = 0.0  # 1 - cos(angle), for the row that it turned the most
    damping: float = 1.0  # the share of that move that was made


def _fixed_point_step(
    passes: Passes, white: Block, fun: str, at: _Iterate
) -> tuple[_Iterate, float, float]:
    """w ← E[z g(w·z)] - E[g'(w·z)] w for all rows w at once, which are then made orthogonal."""
    products, slopes = white.sum(
        lambda block: contrast_sums(passes, block.values, at.rotation, fun), 4 * at.rotation.size
    )
    target = nearest_rotation(products - slopes[:, None] * at.rotation)
    cosines = np.einsum("ij,ij->i", at.rotation, target)
    target *= np.copysign(1, cosines)[:, None]
    move, change = target - at.rotation, float(1 - np.abs(cosines).min())
    rebounds = np.vdot(move, at.move) < -REBOUND * np.vdot(at.move, at.move)
    damping = at.damping / 2 if rebounds else min(at.damping * RECOVERY, 1)
    if damping < 1:
        target = nearest_rotation(at.rotation + damping * move)
    # Steps are small near a saddle too, but there they grow.
    return (
        _Iterate(target, move, change, damping),
        change,
        change if change <= at.change else np.inf,
    )
