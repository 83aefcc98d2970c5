"""EM for a mixture whose kinds of column are independent within each component."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from untaught._base.iteration import Run, converge
from untaught._base.progress import Progress
from untaught._kernels.soft import expectation
from untaught._runtime import tuning
from untaught._runtime.passes import Passes
from untaught._runtime.tasks import side_by_side
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows
from untaught.cluster.mixture._passes import (
    Labeler,
    Place,
    Term,
    accumulate,
    evaluate,
    passes_for,
    row_work_of,
)

EMPTY = 1e-15  # a component with less of the weight than this explains no row
STILL, CRAWL = 1e-12, 1e-4  # gains in the mean log-likelihood between which EM gets momentum
ROUNDING = 1e-5  # a loss of likelihood that only rounding causes, once there is no more to gain
CONVERGED, MOST_ITERATIONS = 1e-7, 1000  # the gain at which EM has converged, and its patience

Result = TypeVar("Result")
Parameters = TypeVar("Parameters")


class Collapse(NamedTuple):
    """Components whose likelihood is set by a floor on their spread, and not by their rows."""

    n_collapsed: int = 0
    n_starved: int = 0  # of those, the ones that have too few rows to have a spread
    credit: float = 0  # what the floor adds to the mean log-likelihood


@dataclass(frozen=True, eq=False)
class Kind(ABC, Generic[Parameters]):
    """How one kind of column is modelled. It never changes, so that threads can share it."""

    place: Place | None = field(default=None, kw_only=True)
    always_momentum: ClassVar[bool] = False  # also with the user's own `tol`

    @abstractmethod
    def term(self, parameters: Parameters, dtype: np.dtype) -> Term:
        """The kind's share in a pass that runs in `dtype`."""

    @abstractmethod
    def estimate(
        self, sums: np.ndarray, sizes: np.ndarray, old: Parameters, dtype: np.dtype
    ) -> Parameters | None:
        """The M step, from the term's sums and the components' total weights.

        None says that the pass was in float32 and must be made again in float64.
        """

    @abstractmethod
    def extrapolate(self, earlier: Parameters, later: Parameters, share: float) -> Parameters:
        """Valid parameters beyond `later`, by this share of the step from `earlier`."""

    @abstractmethod
    def change(self, old: Parameters, new: Parameters, gain: float) -> float:
        """What `tol` limits: the gain, or a trace if that is 0 but the parameters still move."""

    @abstractmethod
    def listed(self, parameters: Parameters) -> np.ndarray:
        """The parameters as users know them, in a row for each component."""

    def for_sample(self) -> Self:
        """This kind, for trials on a sample whose results must do for all the rows."""
        return self

    def moved(self, parameters: Parameters, c: int, like: int, cells: np.ndarray) -> Parameters:
        """If this kind has centres: component c centred on a row, and shaped `like` another."""
        return parameters

    def collapse(self, parameters: Parameters, weights: np.ndarray, n_samples: int) -> Collapse:
        return Collapse()

    def allows_float32(self, parameters: Parameters) -> bool:
        return False

    def log_prior(self, parameters: Parameters) -> float:
        return 0


class State(NamedTuple):
    """A mixture's weights, and the parameters of each kind of column."""

    weights: np.ndarray
    parameters: tuple[Any, ...]
    loss: float = math.inf  # the mean negative log-likelihood of the state before this one
    earlier: "State | None" = None  # that state, while EM has momentum
    streak: int = 0  # of the iterations that have had momentum


class EM:
    """The steps of EM on one set of rows, for one thread at a time."""

    def __init__(self, rows: Rows, kinds: Sequence[Kind[Any]]) -> None:
        self.rows, self.kinds = rows, kinds
        self._passes: dict[np.dtype, Passes] = {}

    def run(
        self, start: State, max_iter: int, tol: float, momentum: bool, progress: Progress
    ) -> Run[State]:
        return converge(lambda old: self._step(old, tol, momentum), start, max_iter, tol, progress)

    def _step(self, old: State, tol: float, momentum: bool) -> tuple[State, float, float]:
        """An iteration that never loses likelihood.

        Along a flat ridge, as with too many components, EM takes thousands of like steps. So once
        it crawls, it starts from further along its path, by Nesterov's rule, while that pays.
        """
        if old.earlier is not None:
            new = self.improved(self._ahead(old.earlier, old, old.streak / (old.streak + 3)))
            if old.loss - new.loss > tol:
                return State(*new[:3], State(*old[:2]), old.streak + 1), new.loss, math.inf
        new = self.improved(old)
        gain = old.loss - new.loss
        change = 0 if momentum and -ROUNDING < gain < 0 else abs(gain)
        for kind, before, after in zip(self.kinds, old.parameters, new.parameters, strict=True):
            change = kind.change(before, after, change)
        if momentum and STILL < change < CRAWL:
            new = State(*new[:3], State(*old[:2]), 1)
        return new, new.loss, change

    def _ahead(self, earlier: State, later: State, share: float) -> State:
        expectation.extrapolate_priors(
            earlier.weights, later.weights, share, weights := np.empty(len(later.weights))
        )
        steps = zip(self.kinds, earlier.parameters, later.parameters, strict=True)
        parameters = [kind.extrapolate(before, after, share) for kind, before, after in steps]
        return State(weights, tuple(parameters))

    def improved(self, old: State, dtype: np.dtype = FLOAT32) -> State:
        """One E step and one M step. They run in float32 while all kinds find that harmless."""
        (terms, dtype), k = self._terms(old, dtype), len(old.weights)
        sums = self.sums(terms, old.weights, dtype)
        weights, sizes, parameters = np.empty(k), sums[-1 - k : -1], []
        total, log_posterior = expectation.estimate_priors(sizes, weights), float(sums[-1])
        for kind, before, term in zip(self.kinds, old.parameters, terms, strict=True):
            if (after := kind.estimate(sums[: term.n_sums], sizes, before, dtype)) is None:
                return self.improved(old, FLOAT64)
            parameters.append(after)
            sums, log_posterior = sums[term.n_sums :], log_posterior + kind.log_prior(before)
        return State(weights, tuple(parameters), -log_posterior / total)

    def survey(self, state: State) -> tuple[float, float, float]:
        """The log-likelihood, the rows' weight, and the relative entropy of their posteriors."""
        terms, dtype = self._terms(state)
        entropy, *sizes, total = self.sums(terms, state.weights, dtype, survey=True).tolist()
        return total, sum(sizes), 1 - max(entropy, 0) / sum(sizes) / math.log(max(len(sizes), 2))

    def evaluator(self, state: State) -> Callable[[np.ndarray, str], np.ndarray]:
        """A function of some rows' values and an output of `evaluate`."""
        terms, dtype = self._terms(state)
        return partial(evaluate, terms, state.weights, dtype=dtype, shown=FLOAT64)

    def row_work(self, state: State) -> float:
        return row_work_of(self._terms(state)[0], len(state.weights))

    def side_by_side(self, fits: Sequence[Callable[[], Result]], like: State) -> Iterator[Result]:
        """The results of fits like this one, which share the cores if passes outweigh Python."""
        terms, rows = self._terms(like)[0], self.rows.resident
        work = self.rows.n_samples * row_work_of(terms, len(like.weights))
        if rows is None or work < tuning.EM_WORK_APART:
            return side_by_side(fits, 1)
        n_bytes = rows.values.nbytes + 64 * sum(term.n_sums for term in terms)
        return side_by_side(fits, tuning.EM_BYTES_APART // n_bytes)

    def _terms(self, state: State, dtype: np.dtype = FLOAT32) -> tuple[list[Term], np.dtype]:
        pairs = list(zip(self.kinds, state.parameters, strict=True))
        for kind, parameters in pairs:
            dtype = dtype if kind.allows_float32(parameters) else FLOAT64
        return [kind.term(parameters, dtype) for kind, parameters in pairs], dtype

    def sums(
        self,
        terms: list[Term],
        priors: np.ndarray,
        dtype: np.dtype,
        label: Labeler | None = None,
        survey: bool = False,
    ) -> np.ndarray:
        if dtype not in self._passes:
            self._passes[dtype] = passes_for(terms, len(priors), self.rows.n_samples, dtype)
        return accumulate(self._passes[dtype], terms, priors, self.rows, label, survey)
