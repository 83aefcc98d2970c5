"""EM for a mixture whose kinds of column are independent within each component."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from untaught._base.iteration import Run, converge
from untaught._base.progress import Progress
from untaught._kernels.soft import expectation
from untaught._runtime.passes import Passes
from untaught._tables.arrays import FLOAT32, FLOAT64
from untaught._tables.rows import Rows
from untaught.cluster.mixture._passes import Labeler, Term, accumulate, passes_for

EMPTY = 1e-15  # a component with less of the weight than this explains no row
STILL, CRAWL = 1e-12, 1e-4  # gains in the mean log-likelihood between which EM gets momentum

Parameters = TypeVar("Parameters")


class Kind(ABC, Generic[Parameters]):
    """How one kind of column is modelled. It never changes, so that threads can share it."""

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
        change = abs(old.loss - new.loss)
        for kind, before, after in zip(self.kinds, old.parameters, new.parameters, strict=True):
            change = kind.change(before, after, change)
        if momentum and STILL < change < CRAWL:
            new = State(*new[:3], State(*old[:2]), 1)
        return new, new.loss, change

    def _ahead(self, earlier: State, later: State, share: float) -> State:
        weights = later.weights * ((later.weights + EMPTY) / (earlier.weights + EMPTY)) ** share
        steps = zip(self.kinds, earlier.parameters, later.parameters, strict=True)
        parameters = [kind.extrapolate(before, after, share) for kind, before, after in steps]
        return State(weights / weights.sum(), tuple(parameters))

    def improved(self, old: State) -> State:
        """One E step and one M step. They run in float32 while all kinds find that harmless."""
        pairs = list(zip(self.kinds, old.parameters, strict=True))
        single = all(kind.allows_float32(before) for kind, before in pairs)
        for dtype in (FLOAT32, FLOAT64)[not single :]:
            terms = [kind.term(before, dtype) for kind, before in pairs]
            sums = self.sums(terms, old.weights, dtype)
            weights, sizes = np.empty(len(old.weights)), sums[-1 - len(old.weights) : -1]
            total, log_posterior = expectation.estimate_priors(sizes, weights), float(sums[-1])
            parameters = []
            for (kind, before), term in zip(pairs, terms, strict=True):
                if (after := kind.estimate(sums[: term.n_sums], sizes, before, dtype)) is None:
                    break
                parameters.append(after)
                sums, log_posterior = sums[term.n_sums :], log_posterior + kind.log_prior(before)
            else:
                break
        return State(weights, tuple(parameters), -log_posterior / total)

    def sums(
        self,
        terms: list[Term],
        priors: np.ndarray,
        dtype: np.dtype,
        label: Labeler | None = None,
    ) -> np.ndarray:
        if dtype not in self._passes:
            self._passes[dtype] = passes_for(terms, len(priors), self.rows.n_samples, dtype)
        return accumulate(self._passes[dtype], terms, priors, self.rows, label)
