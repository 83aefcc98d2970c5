"""The mixture for tables of numbers and categories together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.assignment import ReadOnly
from untaught._base.progress import Verbose
from untaught._base.randomness import RandomState
from untaught._runtime.blas import blas_threads_for
from untaught._tables import frames
from untaught._tables.alignment import check_alignment
from untaught._tables.frames import Table, column_names, library_of
from untaught._tables.levels import read_table
from untaught._tables.rows import Block
from untaught.cluster._starts import weighted_rows
from untaught.cluster.mixture._categorical_kind import CategoricalKind, RandomClasses
from untaught.cluster.mixture._has_gaussians import HasGaussians, gaussian_fields
from untaught.cluster.mixture._has_levels import LIBRARY, HasLevels, level_fields
from untaught.cluster.mixture._passes import own_cells
from untaught.cluster.mixture._reading import (
    columns_at,
    listed_positions,
    read_coded,
    read_numbers,
    sort_columns,
    stored_rows,
    stored_table,
)
from untaught.cluster.mixture.base import RUN_FIELDS, RUN_PARTS, Label, Part, Saved
from untaught.storage.fields import Group, Maybe, positions, require
from untaught.storage.schema import TABLE, D, Schema


class Mixture(HasGaussians, HasLevels):
    """Hidden groups behind a table of numbers and categories, with gaps anywhere.

    Within a component the numbers are jointly Gaussian, and each category is independent of all
    else. With numbers alone this is `GaussianMixture`, and with categories alone
    `CategoricalMixture`. Columns need no scaling, encoding or filling. An id or a date is refused.

    Parameters
    ----------
    n_components : int, default=2
    categorical : list of column names or positions, optional
        The columns to take as categories, besides text, booleans and categoricals. By default,
        those numbers that have only two values.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    reg_covar : float or "auto", default="auto"
        Both are as in `GaussianMixture`.
    alpha : float, default=0
        Smoothing: a count added to every level in every component.
    n_init : int or "auto", default="auto"
        The number of starts, which the numbers and the categories take turns to lead. "auto" tries
        ten briefly, on a sample if there are many rows, and runs the best of them to the end.
    max_iter : int, default=1000
    tol : float or "auto", default="auto"
        Stop when the mean log-likelihood of a row gains no more than this. "auto" is 1e-7.
    random_state : int, Generator or RandomState, optional
    verbose : bool, optional
        Whether to show progress. By default, a long fit shows it in a terminal or notebook.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    numeric_columns_, categorical_columns_ : ndarray
        The positions of the columns of each kind.
    means_, covariances_, precisions_, precisions_cholesky_ : ndarray
        Of the numeric columns, if there are any, as in `GaussianMixture`.
    categories_, probabilities_ : list of ndarray
        Of the categorical columns, as in `CategoricalMixture`.
    log_likelihood_, n_parameters_, entropy_, n_starts_, n_agreeing_starts_, n_missing_
    lower_bounds_, lower_bound_, n_iter_, converged_
        As in `GaussianMixture`.

    Examples
    --------
    >>> from untaught import Mixture
    >>> pets = [[4.1, "meow"], [3.5, "meow"], [4.4, None]]
    >>> pets += [[30.2, "woof"], [24.0, "woof"], [27.4, "woof"]]
    >>> model = Mixture(2, random_state=0).fit(pets)
    >>> model.impute([[3.9, None], [None, "woof"]])
    array([[3.9, 'meow'],
           [27.2, 'woof']], dtype=object)
    """

    numeric_columns_: ReadOnly[np.ndarray] = ReadOnly()
    categorical_columns_: ReadOnly[np.ndarray] = ReadOnly()

    def __init__(
        self,
        n_components: int = 2,
        *,
        categorical: Sequence[Hashable] | None = None,
        covariance_type: str = "full",
        reg_covar: float | str = "auto",
        alpha: float = 0,
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        random_state: RandomState = None,
        verbose: Verbose = None,
    ) -> None:
        self.n_components = n_components
        self.categorical = categorical
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, X: Table, sample_weight: ArrayLike | None) -> Self:
        settings, alpha, _ = self._settings(), self._smoothing(), self._covariance_settings()
        check_alignment(X, sample_weight, {})
        stored = stored_rows(X, sample_weight)
        names = column_names(X) or list(range(stored.n_features))
        declared = None if self.categorical is None else listed_positions(self.categorical, names)
        numeric, categorical = sort_columns(X, stored, names, declared)
        self.numeric_columns_, self.categorical_columns_ = numeric, categorical
        self.categories_, self.probabilities_, self._library_ = [], [], library_of(X)
        if not len(categorical):
            return self._fit_numbers(settings, X, sample_weight)
        self._note_columns(X, len(names))
        if not len(numeric):
            return self._fit_categories(
                settings, read_coded(stored, names, categorical, None, declared or ())
            )

        coded = read_coded(stored, names, categorical, numeric, declared or ())
        (rows, unit), k = weighted_rows(coded.rows), settings.n_components
        numbers = rows.apply(partial(own_cells, coded.places[0]))
        self.n_missing_ = coded.n_missing + numbers.add_up(_n_gaps)[0]
        gaussian = self._gaussian_kind(numbers, k, gaps=True)
        classes = CategoricalKind(coded.table, alpha / unit)
        starters = (
            partial(self._partitions, gaussian, settings.n_init is None),
            partial(RandomClasses, coded.table, k),
        )
        kinds = replace(gaussian, place=coded.places[0]), replace(classes, place=coded.places[1])
        with blas_threads_for(len(numeric)):
            weights, (gaussians, chances), *_ = self._learn(settings, rows, unit, kinds, starters)
            self._keep_gaussians(gaussian, weights, gaussians, rows.n_samples)
        self._keep_levels(coded.levels, weights, chances, by_size=False)
        return self

    @property
    def _has_numbers(self) -> bool:
        return len(self.numeric_columns_) > 0

    def _names(self, positions: np.ndarray) -> list[str]:
        labels = self._column_labels()
        return [labels[j] for j in positions]

    def _categorical_names(self) -> list[str]:
        return self._names(self.categorical_columns_)

    def _parts(self, X: Table) -> list[Part]:
        self._check_fitted()
        if not len(self.categorical_columns_):
            return [self._numeric_part(X)]
        self._match_names(X)
        table = stored_table(X)
        self._match_width(table.shape[1])
        part = self._categorical_part(read_table(columns_at(table, self.categorical_columns_)))
        if not self._has_numbers:
            return [part]
        return [self._gaussian_part(read_numbers(table, self.numeric_columns_), gaps=True), part]

    def impute(self, X: Table) -> Table:
        """Return a copy of `X`, of the same kind, with every gap filled from the rest of its row.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A missing number gets its expected value, and a missing category its likeliest level.
        """
        self._check_fitted()
        if not len(self.categorical_columns_):
            return self._imputed(X, type(self)._estimate_cells)
        if frames.is_dask(X):
            from untaught._tables.dask_rows import each_block_replaced

            return each_block_replaced(
                self._for_travel().impute, X, self.categorical_columns_.tolist()
            )
        parts, table = self._parts(X), columns_at(stored_table(X), None)
        columns = read_table(columns_at(table, self.categorical_columns_))
        found = self._likeliest_levels(columns, self._evaluate_parts(parts, "posteriors"))
        fills = {int(self.categorical_columns_[j]): fill for j, fill in found.items()}
        if self._has_numbers:
            expected, gaps = self._expected_numbers(parts), np.isnan(parts[0].cells)
            gappy = {int(j): i for i, j in enumerate(self.numeric_columns_) if gaps[:, i].any()}
            if frames.is_frame(table):
                table = frames.with_floats(table, {j: expected[:, i] for j, i in gappy.items()})
            else:
                fills |= {j: (gaps[:, i], expected[gaps[:, i], i]) for j, i in gappy.items()}
        return frames.filled(table, fills)

    @property
    def cluster_centers_(self) -> np.ndarray:
        """`means_`, if all the columns are numeric."""
        if len(self.categorical_columns_):
            raise AttributeError("A mixture of categories has no centres.")
        return self.means_

    def _n_free(self) -> int:
        n_free = self._n_gaussian_parameters() if self._has_numbers else 0
        return n_free + (self._n_level_parameters() if len(self.categorical_columns_) else 0)

    def _labels(self) -> list[Label]:
        labels = (
            self._gaussian_labels(self._names(self.numeric_columns_)) if self._has_numbers else []
        )
        return labels + (self._level_labels() if len(self.categorical_columns_) else [])

    def _draw(self, components: np.ndarray, rng: np.random.Generator) -> Table:
        numbers = self._draw_numbers(components, rng).T if self._has_numbers else ()
        columns = [*numbers, *self._draw_levels(components, rng)]
        order = np.argsort(np.concatenate([self.numeric_columns_, self.categorical_columns_]))
        return self._new_table([columns[j] for j in order])

    def _paragraphs(self) -> list[str]:
        k, n_categorical = len(self._priors), len(self.categorical_columns_)
        n_numeric = len(self.numeric_columns_)
        title = f"{k} components behind {n_numeric} numeric and {n_categorical} categorical columns"
        classes = list(map(self._describe_class, range(k))) if n_categorical else []
        if not self._has_numbers:
            return [title, *classes, self._not_identified()]
        return [title, *self._describe_gaussians(self._names(self.numeric_columns_)), *classes]

    def _flaw(self) -> str:
        return (HasGaussians if self._has_numbers else HasLevels)._flaw(self)

    def _restore(self, state: Saved) -> None:
        is_numeric = np.isin(np.arange(self.n_features_in_), state["numeric_columns"])
        self.numeric_columns_, self.categorical_columns_ = map(
            np.flatnonzero, (is_numeric, ~is_numeric)
        )
        self.categories_, self.probabilities_, widths = [], [], [0, 0]
        if gaussians := state["gaussians"]:
            self._restore_gaussians(gaussians)
            widths[0] = self.means_.shape[1]
        if levels := state["levels"]:
            self._restore_levels(levels)
            widths[1] = len(self.categories_)
        require(widths == [is_numeric.sum(), (~is_numeric).sum()], "its parts have other columns.")
        require(
            not gaussians or len(self.means_) == len(self.weights_),
            "its parts have other components.",
        )
        self._restore_run(state)

    _saved = Schema(
        {
            **TABLE,
            "_library_": LIBRARY,
            "numeric_columns_": positions(D, None),
            "gaussians": Maybe(Group(**gaussian_fields("n_numeric"))),
            "levels": Maybe(Group(**level_fields("n_categorical"))),
            **RUN_FIELDS,
        },
        {
            "gaussians": lambda model: model._saved_gaussians() if model._has_numbers else None,
            "levels": lambda model: model._saved_levels() if model.categories_ else None,
            **RUN_PARTS,
        },
        _restore,
    )


def _n_gaps(block: Block) -> tuple[int]:
    return (int(np.count_nonzero(np.isnan(block.values))),)
