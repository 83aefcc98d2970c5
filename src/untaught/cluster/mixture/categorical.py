"""The naive-Bayes mixture, or latent class model."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState
from untaught._tables.alignment import check_alignment
from untaught._tables.frames import Table, column_names, filled, library_of
from untaught._tables.levels import read_table
from untaught.cluster.mixture._has_levels import LIBRARY, HasLevels, level_fields
from untaught.cluster.mixture._reading import columns_at, read_coded, stored_rows
from untaught.cluster.mixture.base import RUN_FIELDS, RUN_PARTS, Label, Part, Saved
from untaught.storage.schema import TABLE, D, Schema


class CategoricalMixture(HasLevels):
    """Hidden classes behind categorical columns that are independent within each class.

    EM learns Pr(class) and Pr(level | class) for every column. Cells may be booleans, text, numbers
    or categories. A missing cell, or a level that the fit never saw, carries no evidence.

    Parameters
    ----------
    n_components : int, default=2
        The number of classes. They are numbered from the largest to the smallest.
    alpha : float, default=0
        Smoothing: a count added to every level in every class.
    n_init : int or "auto", default="auto"
        The number of random starts; the highest likelihood wins. "auto" tries ten briefly, on a
        sample if there are many rows, and runs the best of them to the end.
    max_iter : int, default=1000
    tol : float, default=1e-7
        Stop when the mean log-likelihood of a row gains no more than this.
    random_state : int, Generator or RandomState, optional
    verbose : bool, optional
        Whether to show progress. By default, a long fit shows it in a terminal or notebook.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        Pr(class).
    categories_ : list of ndarray
        Each column's levels: sorted, or in the order of a categorical type.
    probabilities_ : list of ndarray of shape (n_components, n_levels)
        For each column, Pr(level | class).
    log_likelihood_, n_parameters_, entropy_, n_starts_, n_agreeing_starts_, n_missing_
        As in `GaussianMixture`.
    lower_bounds_ : list of float
        The mean log-likelihood of a row, plus the smoothing's log prior, before each iteration.
    lower_bound_ : float
        The last of them.
    n_iter_ : int
        The iterations of the winning start, not counting its trial.
    converged_ : bool

    Examples
    --------
    >>> from untaught import CategoricalMixture
    >>> patients = [["fever", True, "dry"], ["none", False, "none"], ["fever", True, None]]
    >>> model = CategoricalMixture(2, random_state=0).fit(patients, sample_weight=[50, 30, 20])
    >>> model.weights_.round(2)
    array([0.7, 0.3])
    >>> model.impute([["fever", None, None]])
    array([['fever', True, 'dry']], dtype=object)
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 0,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-7,
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, X: Table, sample_weight: ArrayLike | None) -> Self:
        settings, _ = self._settings(), self._smoothing()
        check_alignment(X, sample_weight, {})
        stored, self._library_ = stored_rows(X, sample_weight), library_of(X)
        self._note_columns(X, stored.n_features)
        names = column_names(X) or list(range(stored.n_features))
        return self._fit_categories(settings, read_coded(stored, names))

    def _parts(self, X: Table) -> list[Part]:
        self._check_fitted()
        self._match_names(X)
        columns = read_table(columns_at(X, None))
        self._match_width(len(columns))
        return [self._categorical_part(columns)]

    def impute(self, X: Table) -> Table:
        """Return a copy of `X` in which each missing cell has its most probable level.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A DataFrame stays one, and all else becomes an array. A column that had no level in the
            fit is left as it is.
        """
        posteriors, table = np.asarray(self.predict_proba(X)), columns_at(X, None)
        return filled(table, self._likeliest_levels(read_table(table), posteriors))

    def _n_free(self) -> int:
        return self._n_level_parameters()

    def _labels(self) -> list[Label]:
        return self._level_labels()

    def _draw(self, components: np.ndarray, rng: np.random.Generator) -> Table:
        return self._new_table(self._draw_levels(components, rng))

    def _paragraphs(self) -> list[str]:
        title = f"{len(self._priors)} classes behind {self.n_features_in_} columns"
        return [title, *map(self._describe_class, range(len(self._priors))), self._not_identified()]

    def _restore(self, state: Saved) -> None:
        self._restore_levels(state)
        self._restore_run(state)

    _saved = Schema(
        {**TABLE, "_library_": LIBRARY, **level_fields(D), **RUN_FIELDS},
        {name: lambda model, name=name: model._saved_levels()[name] for name in level_fields(D)}
        | RUN_PARTS,
        _restore,
    )
