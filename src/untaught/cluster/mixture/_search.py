"""The search for a good optimum: EM from several starts, of which a collapsed one never wins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple

import numpy as np

from untaught._base.iteration import Run
from untaught._base.progress import Progress
from untaught._tables.rows import Block, Rows
from untaught._tables.sampling import even_sample
from untaught.cluster.mixture._em import EM, Kind, Parameters, State
from untaught.cluster.mixture._passes import own_cells
from untaught.cluster.mixture._swaps import swaps

# A trial is a brief run, on a sample if there are many rows. A large model gets fewer trials: as
# many as make TRIAL_WORK multiply-adds in one iteration of each.
TRIALS, TRIAL_ITERATIONS, TRIAL_TOL, TRIAL_ROWS_PER_COMPONENT, TRIAL_WORK = 10, 40, 1e-4, 500, 2e9
FEW_TRIALS = 3  # fewer are not worth making; so many from partitions are enough if they agree
# A swap must add more to the total log-likelihood than a few rows that happen to lie close would.
SWAP_ITERATIONS, SWAP_GAIN = 5, 30
AGREEMENT, LEAST_AGREEMENT = 10, 1e-5  # runs agree if their losses are within so many times `tol`


class Starts(ABC, Generic[Parameters]):
    """The starts that one kind of column suggests, from rows of its own cells."""

    from_partitions = False  # whether a start already divides the rows into groups

    @abstractmethod
    def draw(self, attempt: int, rng: np.random.Generator) -> tuple[np.ndarray, Parameters]:
        """Weights and parameters. Attempt 0 is the best single guess."""

    @abstractmethod
    def alike(self) -> Parameters:
        """Equal components, which leave the first E step to another kind of column."""


class Outcome(NamedTuple):
    """A run, and what ranks it. Its loss gets no credit for variances that rest on a floor."""

    n_starved: int
    loss: float
    collapsed: bool
    run: Run[State]

    @property
    def ending(self) -> State:
        """The last state, as a start for other rows or settings."""
        return State(*self.run.state[:2])

    def beats(self, other: "Outcome", margin: float) -> bool:
        return (self.n_starved, self.loss + margin) < (other.n_starved, other.loss)


class Found(NamedTuple):
    run: Run[State]
    n_starts: int = 1
    n_agreeing: int = 1


@dataclass(frozen=True)
class Search:
    rows: Rows
    kinds: Sequence[Kind[Any]]
    starters: Sequence[Callable[[Rows], Starts[Any]]]  # one for each kind
    max_iter: int
    tol: float
    momentum: bool
    progress: Progress

    def best(self, n_init: int | None, rng: np.random.Generator) -> Found:
        """The best of `n_init` full runs; or for None, a full run from the best of some trials."""
        starts = self._starts()
        start = _state(starts, 0, rng)
        least_iterations = TRIAL_ITERATIONS if n_init is None else 1  # no trial outlasts max_iter
        if n_init == 1 or len(start.weights) == 1 or self.max_iter < least_iterations:
            return Found(self.run(start))
        if n_init is None:
            return self._by_trials(starts, start, rng)
        best = self.outcome(start)
        ranks = [best[:2]]
        for outcome in self._outcomes(starts, range(1, n_init), start, rng):
            best = outcome if outcome.beats(best, 0) else best
            ranks.append(outcome[:2])
        return Found(best.run, n_init, self._n_agreeing(ranks))

    def run(self, start: State) -> Run[State]:
        em = EM(self.rows, self.kinds)
        return em.run(start, self.max_iter, self.tol, self.momentum, self.progress)

    def outcome(self, start: State) -> Outcome:
        run, n_starved, credit, collapsed = self.run(start), 0, 0.0, False
        for kind, parameters in zip(self.kinds, run.state.parameters, strict=True):
            found = kind.collapse(parameters, run.state.weights, self.rows.n_samples)
            n_starved, credit = n_starved + found.n_starved, credit + found.credit
            collapsed |= found.n_collapsed > 0
        return Outcome(n_starved, run.losses[-1] + credit, collapsed, run)

    def _starts(self) -> list[Starts[Any]]:
        pairs = zip(self.starters, self.kinds, strict=True)
        return [starter(self.rows.apply(partial(own_cells, kind.place))) for starter, kind in pairs]

    def _outcomes(
        self, starts: list[Starts[Any]], attempts: range, like: State, rng: np.random.Generator
    ) -> Iterator[Outcome]:
        def attempt(number: int, seed: int) -> Outcome:
            return self.outcome(_state(starts, number, np.random.default_rng(seed)))

        seeds = rng.integers(2**63, size=len(attempts)).tolist()
        calls = [partial(attempt, *pair) for pair in zip(attempts, seeds, strict=True)]
        return EM(self.rows, self.kinds).side_by_side(calls, like)

    def _n_agreeing(self, ranks: list[tuple[int, float]]) -> int:
        n_starved, loss = min(ranks)
        limit = n_starved, loss + max(AGREEMENT * self.tol, LEAST_AGREEMENT)
        return sum(rank <= limit for rank in ranks)

    def _by_trials(
        self, starts: list[Starts[Any]], start: State, rng: np.random.Generator
    ) -> Found:
        size = TRIAL_ROWS_PER_COMPONENT * len(start.weights)
        size = size if (sampled := self.rows.n_samples > 2 * size) else self.rows.n_samples
        row_work = EM(self.rows, self.kinds).row_work(start)
        if (n_trials := min(TRIALS, int(TRIAL_WORK / size / row_work))) < FEW_TRIALS:
            return Found(self.run(start))
        trials = replace(self, max_iter=TRIAL_ITERATIONS, tol=TRIAL_TOL, momentum=True)
        glance = replace(trials, max_iter=2, momentum=False).outcome
        first = glance(start) if starts[0].from_partitions else None
        if first and len(starts) == 1 and first.run.converged and not first.collapsed:
            return Found(self.run(first.run.state))  # groups so far apart that EM moves no row
        if sampled:
            kinds = [kind.for_sample() for kind in self.kinds]
            trials = replace(
                trials, rows=Block(even_sample(self.rows, size, rng).values), kinds=kinds
            )
            starts = trials._starts()
        outcomes = trials._tried(starts, n_trials, start, rng)
        leader, *others = _distinct(outcomes)[:FEW_TRIALS]
        others = [] if leader.collapsed else [each for each in others if not each.collapsed]
        if first and sampled:  # the sample may have missed a small group, which `first` has seen
            rival = glance(leader.ending)
            leader = rival if rival.beats(first, TRIAL_TOL) else first
        if first and (swapped := self._after_swaps(leader)) is not leader:
            leader, others = swapped, [leader, *others]
        best = self.outcome(leader.ending)
        for other in others:
            if best.collapsed:
                best = min(best, self.outcome(other.ending), key=lambda outcome: outcome[:2])
        return Found(best.run, len(outcomes), trials._n_agreeing([each[:2] for each in outcomes]))

    def _after_swaps(self, best: Outcome) -> Outcome:
        """A swap is kept if a few iterations leave it clearly ahead."""
        brief = replace(self, max_iter=SWAP_ITERATIONS, momentum=False)
        margin = SWAP_GAIN / self.rows.n_samples + TRIAL_TOL
        for _ in best.run.state.weights:
            for rival in map(brief.outcome, swaps(EM(self.rows, self.kinds), best.ending)):
                if rival.collapsed <= best.collapsed and rival.beats(best, margin):
                    best = rival
                    break
            else:
                break
        return best

    def _tried(
        self, starts: list[Starts[Any]], n_trials: int, like: State, rng: np.random.Generator
    ) -> list[Outcome]:
        """Trials from partitions end early, once enough of them agree on a sound optimum."""
        ends = [FEW_TRIALS, 2 * FEW_TRIALS] * all(each.from_partitions for each in starts)
        outcomes: list[Outcome] = []
        for end in *ends, n_trials:
            outcomes += self._outcomes(starts, range(len(outcomes), min(end, n_trials)), like, rng)
            ranks = [each[:2] for each in outcomes]
            if self._n_agreeing(ranks) >= FEW_TRIALS and not _distinct(outcomes)[0].collapsed:
                break
        return outcomes


def _state(starts: list[Starts[Any]], attempt: int, rng: np.random.Generator) -> State:
    """The kinds of column take turns to lead a start."""
    own_attempt, leader = divmod(attempt, len(starts))
    weights, led = starts[leader].draw(own_attempt, rng)
    return State(weights, tuple(led if i == leader else s.alike() for i, s in enumerate(starts)))


def _distinct(outcomes: list[Outcome]) -> list[Outcome]:
    """The optima, best first. The earliest run stands for its optimum, so rounding picks none."""
    optima = []
    while outcomes:
        best = min(outcomes, key=lambda outcome: outcome[:2])
        optima.append(next(each for each in outcomes if not best.beats(each, TRIAL_TOL)))
        outcomes = [each for each in outcomes if best.beats(each, TRIAL_TOL)]
    return optima
