"""The naive-Bayes mixture, or latent class model."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from untaught._base.estimator import fresh_fit
from untaught._base.iteration import best_run, converge
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, cell_text, table
from untaught._checks.parameters import check_integer, check_real
from untaught._kernels.soft import items
from untaught._tables.alignment import check_alignment
from untaught._tables.arrays import FLOAT64, as_floats, as_weights, column_names
from untaught._tables.levels import Column, level_array, read_table
from untaught._tables.rows import Rows
from untaught._tables.suppliers import is_streamed, open_stream
from untaught.cluster._starts import read_n_init, weighted_rows
from untaught.cluster.mixture._census import levels_of, take_census
from untaught.cluster.mixture._filling import Fills, filled, library_of, new_table
from untaught.cluster.mixture._latent import MAX_LEVELS, Classes, LatentPasses, PackedTable
from untaught.cluster.mixture._mixture import EM_PARTS, EM_RUN, Mixture, Scorer, restore_run
from untaught.storage.fields import (
    Labels,
    List,
    choice,
    require,
    shares,
)
from untaught.storage.schema import TABLE, D, Schema, State

# n_init="auto" tries several starts briefly, on a sample, and runs the most promising to the end.
TRIALS, TRIAL_ITERATIONS, TRIAL_TOL, TRIAL_ROWS_PER_CLASS = 10, 40, 1e-4, 500
START_SPREAD = 0.3  # of the log probabilities: classes that start alike find better optima
START_ROWS = 10_000  # that are enough to tell the levels' frequencies
PRODUCT_COST = 256  # per multiply-add in `impute`, which keeps its blocks of products small
MARKS, LEAST_MARK = 5, 0.1  # levels that `summary` shows for a class, and their least excess


def _rebuild_classes(model: Any, state: State) -> None:
    n_levels = list(map(len, model.categories_))
    require(0 < max(n_levels) <= MAX_LEVELS, "categories: there are none, or too many.")
    model.probabilities_ = np.split(state["probabilities"], np.cumsum(n_levels)[:-1], axis=1)
    restore_run(model, state)


class CategoricalMixture(Mixture):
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

    _saved = Schema(
        {
            **TABLE,
            "_library_": choice("numpy", "pandas", "polars"),
            "weights_": shares("k"),
            "categories_": List(Labels(), D),
            "probabilities": shares("k", lambda known: sum(map(len, known["categories"]))),
            **EM_RUN,
        },
        {"probabilities": lambda model: np.hstack(model.probabilities_), **EM_PARTS},
        _rebuild_classes,
    )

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

    @fresh_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the classes. A row of weight w counts as w copies; `y` is ignored."""
        n_components = check_integer("n_components", self.n_components)
        alpha = check_real("alpha", self.alpha, at_least=0, at_most=1e15)
        n_init = read_n_init(self.n_init)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        rng = as_generator(self.random_state)

        check_alignment(X, sample_weight, {})
        levels, packed, codes = _packed(X, sample_weight)
        rows, unit = weighted_rows(codes)
        rows, alpha = packed.condensed(rows), alpha / unit
        passes = LatentPasses(packed, n_components)
        with Progress(self.verbose, type(self).__name__) as progress:
            starts = _random_starts(passes, rows, n_init or TRIALS, rng)
            if n_init is None:
                starts = iter([_best_trial(passes, rows, alpha, starts, max_iter, rng, progress)])
            step = partial(passes.step, rows, alpha, tol)
            run = best_run(converge(step, start, max_iter, tol, progress) for start in starts)

        chances = run.state.chances.T[np.argsort(-run.state.chances[-1], kind="stable")]
        chances[chances < items.IMPOSSIBLE] = 0
        edges = accumulate(map(len, levels), initial=0)
        self.weights_ = chances[:, -1].copy()
        self.categories_ = [level_array(item) for item in levels]
        self.probabilities_ = [chances[:, first:stop] for first, stop in pairwise(edges)]
        self._library_ = library_of(X)
        self._note_columns(X, len(levels))
        self._note_run(run)
        return self

    def _read_columns(self, X: Any) -> list[Column]:
        self._check_fitted()
        self._match_names(X)
        columns = read_table(X)
        self._match_width(len(columns))
        return columns

    def _scorer(self, X: Any) -> Scorer:
        columns = self._read_columns(X)
        positions = _positions(columns, [item.tolist() for item in self.categories_])
        n_levels = list(map(len, self.categories_))
        gaps = list(map(list.__contains__, positions, n_levels))
        packed = PackedTable(n_levels, gaps, len(columns[0].codes))
        passes = LatentPasses(packed, len(self.weights_))
        chances = np.concatenate([*self.probabilities_, np.reshape(self.weights_, (-1, 1))], axis=1)
        if chances.shape[1] != packed.n_levels + 1:
            raise ValueError("probabilities_ must have a column for each level in categories_.")
        passes.load(as_floats(chances.T, "probabilities_", FLOAT64))
        rows = Rows(packed.pack(columns, positions))
        return Scorer(rows, passes.evaluate, passes.row_work, FLOAT64)

    def _n_parameters(self) -> int:
        free = sum(max(len(item) - 1, 0) for item in self.categories_)
        return len(self.weights_) * (free + 1) - 1

    def impute(self, X: Any) -> Any:
        """Return a copy of `X` in which each missing cell has its most probable level.

        A DataFrame stays a DataFrame; all else becomes an array. A column that had no level in the
        fit is left as it is.
        """
        posteriors = np.asarray(self.predict_proba(X))
        fills: Fills = {}
        for j, column in enumerate(read_table(X)):
            gaps, levels = np.flatnonzero(column.missing()), self.categories_[j]
            if len(gaps) and len(levels):
                likeliest = partial(_most_probable, self.probabilities_[j])
                work = PRODUCT_COST * self.probabilities_[j].size
                fills[j] = gaps, levels[Rows(posteriors[gaps]).map(likeliest, work, (), np.intp)]
        return filled(X, fills)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Any, np.ndarray]:
        """Draw new rows, and return them with their classes.

        The rows are a DataFrame if the fit had one with named columns, and otherwise an array.
        `random_state` defaults to the model's.
        """
        self._check_fitted()
        classes, rng = self._draw_components(self.weights_, n_samples, random_state)
        members = [np.flatnonzero(classes == c) for c in range(len(self.weights_))]
        columns = []
        for levels, probabilities in zip(self.categories_, self.probabilities_, strict=True):
            columns.append(np.empty(len(classes), levels.dtype))
            for rows, chances in zip(members, probabilities, strict=True) if len(levels) else ():
                columns[-1][rows] = levels[rng.choice(len(levels), len(rows), p=chances)]
        names = self._column_labels() if hasattr(self, "feature_names_in_") else None
        return new_table(columns, names, self._library_), classes

    def summary(self) -> Report:
        """Report each class's share, and the levels that set it apart from the other classes."""
        self._check_fitted()
        title = f"{len(self.weights_)} classes behind {self.n_features_in_} columns"
        return Report.of(self._headline(title), *map(self._describe, range(len(self.weights_))))

    def _describe(self, c: int) -> str:
        others = np.delete(self.weights_, c)
        marks = []
        for name, levels, chances in zip(
            self._column_labels(), self.categories_, self.probabilities_, strict=True
        ):
            if len(levels) and others.any():
                elsewhere = np.average(np.delete(chances, c, axis=0), axis=0, weights=others)
                best = np.argmax(chances[c] - elsewhere)
                label = f"{cell_text(name)} = {cell_text(levels[best])}"
                marks.append((label, chances[c, best], elsewhere[best]))
        marks.sort(key=lambda mark: mark[2] - mark[1])
        shown = [
            (f"  {label}", f"{here:.0%}", f"{elsewhere:.0%}")
            for label, here, elsewhere in marks[:MARKS]
            if here - elsewhere >= LEAST_MARK
        ]
        heading = f"Class {c}: {self.weights_[c]:.1%} of rows"
        if not shown:
            return f"{heading}; no level sets it apart"
        return table([heading, "in class", "elsewhere"], shown)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _most_probable(probabilities: np.ndarray, posteriors: np.ndarray, out: np.ndarray) -> None:
    np.argmax(posteriors @ probabilities, axis=1, out=out)


def _positions(columns: list[Column], levels: list[list[Any]]) -> list[list[int]]:
    return [column.positions(item) for column, item in zip(columns, levels, strict=True)]


def _packed(X: Any, sample_weight: Any) -> tuple[list[list[Any]], PackedTable, Rows]:
    """A table's levels, the packing that suits it, and its rows as joint codes."""
    if streamed := is_streamed(X):
        cells = open_stream(X, sample_weight)
        counts = cells.each(lambda block: take_census(read_table(block.values), block.weights))
        n_samples = cells.n_samples
    else:
        columns = read_table(X)
        n_samples = len(columns[0].codes)
        weights = as_weights(sample_weight, n_samples)
        counts = [take_census(columns, weights)]
    levels, gaps = levels_of(counts, column_names(X))
    packed = PackedTable(list(map(len, levels)), gaps, n_samples)

    def codes_of(columns: list[Column], weights: np.ndarray | None) -> Rows:
        return Rows(packed.pack(columns, _positions(columns, levels)), weights)

    if streamed:
        return (
            levels,
            packed,
            cells.apply(lambda b: codes_of(read_table(b.values), b.weights)).kept(),
        )
    return levels, packed, codes_of(columns, weights)


def _random_starts(
    passes: LatentPasses, rows: Rows, count: int, rng: np.random.Generator
) -> Iterator[Classes]:
    """Classes of equal weight, scattered about the levels' overall frequencies."""
    uniform = passes.normalized(np.ones((passes.table.n_levels + 1, passes.n_components)))
    some = rows.take(np.arange(0, rows.n_samples, rows.n_samples // START_ROWS + 1))
    alpha = some.total_weight / passes.n_components / START_ROWS  # for levels that those rows lack
    overall, _ = passes.improved(some, alpha, uniform)
    for _ in range(count):
        chances = overall.copy()
        chances[:-1] *= np.exp(START_SPREAD * rng.standard_normal(chances[:-1].shape))
        yield Classes(passes.normalized(chances))


def _best_trial(
    passes: LatentPasses,
    rows: Rows,
    alpha: float,
    starts: Iterator[Classes],
    max_iter: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Classes:
    size = TRIAL_ROWS_PER_CLASS * passes.n_components
    if rows.n_samples > 2 * size:
        picks = (
            rows.quantiles(rng.random(size)) if rows.weighted else rng.choice(rows.n_samples, size)
        )
        rows = Rows(rows.take(picks).values)
        # EM never revives a probability of 0, which a level that the sample lacks would get.
        alpha = 0.5
    step, max_iter = partial(passes.step, rows, alpha, TRIAL_TOL), min(max_iter, TRIAL_ITERATIONS)
    best = best_run(converge(step, start, max_iter, TRIAL_TOL, progress) for start in starts).state
    return Classes(best.chances)
