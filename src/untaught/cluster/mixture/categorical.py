"""The naive-Bayes mixture, or latent class model."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from untaught._base.assignment import Editable, derived
from untaught._base.estimator import by_rows, fresh_fit
from untaught._base.iteration import best_run
from untaught._base.progress import Progress, Verbose
from untaught._base.randomness import RandomState, as_generator
from untaught._base.report import Report, cell_text, table
from untaught._checks.parameters import auto_or, check_integer, check_real
from untaught._kernels.soft import items
from untaught._tables.alignment import check_alignment
from untaught._tables.arrays import FLOAT64, as_weights
from untaught._tables.frames import Fills, Table, column_names, filled, library_of, new_table
from untaught._tables.levels import Column, level_array, read_table
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught._tables.suppliers import is_streamed, open_stream
from untaught.cluster._starts import weighted_rows
from untaught.cluster.mixture._categorical_kind import MAX_LEVELS, CategoricalKind, PackedTable
from untaught.cluster.mixture._em import EM, State
from untaught.cluster.mixture._gaussian_parameters import read_array
from untaught.cluster.mixture._level_counts import count_levels, levels_of, unseen_rows
from untaught.cluster.mixture._passes import evaluate
from untaught.cluster.mixture.base import EM_PARTS, EM_RUN, BaseMixture, restore_run
from untaught.storage.fields import (
    Labels,
    List,
    choice,
    require,
    shares,
)
from untaught.storage.schema import TABLE, D, Schema, Tree

# n_init="auto" tries several starts briefly, on a sample, and runs the most promising to the end.
TRIALS, TRIAL_ITERATIONS, TRIAL_TOL, TRIAL_ROWS_PER_CLASS = 10, 40, 1e-4, 500
START_SPREAD = 0.3  # of the log probabilities: classes that start alike find better optima
START_ROWS = 10_000  # that are enough to tell the levels' frequencies
UNSEEN = 0.01  # the probability of a level that the fit never saw, as a share of the rarest one's
PRODUCT_COST = 256  # per multiply-add in `impute`, which keeps its blocks of products small
MARKS, LEAST_MARK = 5, 0.1  # levels that `summary` shows for a class, and their least excess


def _rebuild_classes(model: "CategoricalMixture", state: Tree) -> None:
    n_levels = list(map(len, model.categories_))
    require(0 < max(n_levels) <= MAX_LEVELS, "categories: there are none, or too many.")
    model.probabilities_ = np.split(state["probabilities"], np.cumsum(n_levels)[:-1], axis=1)
    restore_run(model, state)


class CategoricalMixture(BaseMixture):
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

    categories_: Editable[list[np.ndarray]] = Editable()
    probabilities_: Editable[list[np.ndarray]] = Editable()
    _saved = Schema(
        {
            **TABLE,
            "_library_": choice("numpy", "pandas", "polars", "pyarrow"),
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
    def fit(self, X: Table, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the classes. A row of weight w counts as w copies; `y` is ignored."""
        n_components = check_integer("n_components", self.n_components)
        alpha = check_real("alpha", self.alpha, at_least=0, at_most=1e15)
        n_init = auto_or(check_integer, "n_init", self.n_init)
        max_iter = check_integer("max_iter", self.max_iter)
        tol = check_real("tol", self.tol, at_least=0)
        rng = as_generator(self.random_state)

        check_alignment(X, sample_weight, {})
        levels, packed, codes = _packed(X, sample_weight)
        rows, unit = weighted_rows(codes)
        em = EM(packed.condensed(rows), [CategoricalKind(packed, alpha / unit)])
        with Progress(self.verbose, type(self).__name__) as progress:
            starts = _random_starts(em.rows, packed, n_components, n_init or TRIALS, rng)
            if n_init is None:
                starts = iter(
                    [_best_trial(em, packed, n_components, starts, max_iter, rng, progress)]
                )
            run = best_run(em.run(start, max_iter, tol, True, progress) for start in starts)

        order = np.argsort(-run.state.weights, kind="stable")
        chances = run.state.parameters[0].T[order]
        chances[chances < items.IMPOSSIBLE] = 0
        edges = accumulate(map(len, levels), initial=0)
        self.weights_ = run.state.weights[order]
        self.categories_ = [level_array(item) for item in levels]
        self.probabilities_ = [chances[:, first:stop] for first, stop in pairwise(edges)]
        self._library_ = library_of(X)
        self._note_columns(X, len(levels))
        self._note_run(run)
        return self

    @derived
    def _classes(self) -> tuple[list[list[Any]], np.ndarray]:
        """Each column's levels, and the chances as the kernels take them."""
        levels = [np.asarray(item, object).tolist() for item in self.categories_]
        shape = len(self._priors), sum(map(len, levels))
        if list(map(np.shape, self.probabilities_)) != [(shape[0], len(item)) for item in levels]:
            raise ValueError(
                "probabilities_ must have a row for each of weights_, and a column for each level "
                "in categories_."
            )
        return levels, read_array("probabilities_", np.hstack(self.probabilities_), shape).T.copy()

    @by_rows
    def _evaluate(self, X: Table, output: str) -> np.ndarray:
        self._check_fitted()
        self._match_names(X)
        columns, (levels, chances) = read_table(X), self._classes
        self._match_width(len(columns))
        positions, n_levels = _positions(columns, levels), list(map(len, levels))
        gaps = list(map(list.__contains__, positions, n_levels))
        packed = PackedTable(n_levels, gaps, len(columns[0].codes))
        codes, terms = Block(packed.pack(columns, positions)), [packed.term(chances)]
        result = evaluate(terms, self._priors, codes, output, FLOAT64, FLOAT64)
        for j, column in enumerate(columns):
            if gaps[j] and levels[j] and positions[j].count(n_levels[j]) > column.cells.count(None):
                unseen = unseen_rows(column, positions[j], levels[j], self._column_labels()[j])
                if output == "densities":
                    shares = self._priors @ self.probabilities_[j]
                    result[unseen] += np.log(UNSEEN * shares[shares > 0].min())
        return result

    def _n_parameters(self) -> int:
        free = sum(max(len(item) - 1, 0) for item in self.categories_)
        return len(self.weights_) * (free + 1) - 1

    def impute(self, X: Table) -> Any:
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
                fills[j] = gaps, levels[Block(posteriors[gaps]).map(likeliest, work, (), np.intp)]
        return filled(X, fills)

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None
    ) -> tuple[Any, np.ndarray]:
        """Draw new rows, and return them with their classes.

        The rows are a DataFrame if the fit had one with named columns, and otherwise an array.
        `random_state` defaults to the model's.
        """
        self._check_fitted()
        classes, rng = self._draw_components(n_samples, random_state)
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


def _packed(X: Table, sample_weight: ArrayLike | None) -> tuple[list[list[Any]], PackedTable, Rows]:
    """A table's levels, the packing that suits it, and its rows as joint codes."""
    if streamed := is_streamed(X):
        cells = open_stream(X, sample_weight)
        counts = cells.each(lambda block: count_levels(read_table(block.values), block.weights))
        n_samples = cells.n_samples
    else:
        columns = read_table(X)
        n_samples = len(columns[0].codes)
        weights = as_weights(sample_weight, n_samples)
        counts = [count_levels(columns, weights)]
    levels, gaps = levels_of(counts, column_names(X))
    packed = PackedTable(list(map(len, levels)), gaps, n_samples)

    def codes_of(columns: list[Column], weights: np.ndarray | None) -> Block:
        return Block(packed.pack(columns, _positions(columns, levels)), weights)

    if streamed:
        return (
            levels,
            packed,
            cells.apply(lambda b: codes_of(read_table(b.values), b.weights)).kept(),
        )
    return levels, packed, codes_of(columns, weights)


def _random_starts(
    rows: Rows, packed: PackedTable, n_components: int, count: int, rng: np.random.Generator
) -> Iterator[State]:
    """Classes of equal weight, scattered about the levels' overall frequencies."""
    some, weights = even_sample(rows, START_ROWS), np.full(n_components, 1 / n_components)
    kind = CategoricalKind(packed, some.total_weight / START_ROWS)  # for levels that the rows lack
    uniform = packed.normalized(np.ones((packed.n_levels, 1)))
    (overall,) = EM(some, [kind]).improved(State(np.ones(1), (uniform,))).parameters
    for _ in range(count):
        factors = np.exp(START_SPREAD * rng.standard_normal((len(overall), n_components)))
        yield State(weights, (packed.normalized(overall * factors),))


def _best_trial(
    em: EM,
    packed: PackedTable,
    n_components: int,
    starts: Iterator[State],
    max_iter: int,
    rng: np.random.Generator,
    progress: Progress,
) -> State:
    if em.rows.n_samples > 2 * (size := TRIAL_ROWS_PER_CLASS * n_components):
        # EM never revives a probability of 0, which a level that the sample lacks would get.
        em = EM(Block(even_sample(em.rows, size, rng).values), [CategoricalKind(packed, 0.5)])
    max_iter = min(max_iter, TRIAL_ITERATIONS)
    best = best_run(em.run(start, max_iter, TRIAL_TOL, True, progress) for start in starts).state
    return State(best.weights, best.parameters)
