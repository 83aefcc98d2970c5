"""Moves that give a component to a small, far group, where k-means would split a large one."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from untaught._tables.rows import Block
from untaught._tables.sampling import even_sample
from untaught.cluster.mixture._em import EM, EMPTY, State
from untaught.cluster.mixture._passes import cells_at

ROWS_PER_COMPONENT = 100  # that tell how much the components overlap
SMALL = 0.2  # of an even share: such a component may be several groups that k-means lumped together
SMALL_PURITY = 0.95  # is assumed of it, since a sample has too few of its rows


def swaps(em: EM, state: State) -> Iterator[State]:
    """The least distinct component on the worst row of all, and then on that of a small one."""
    evaluate, k = em.evaluator(state), len(state.weights)
    some = even_sample(em.rows, ROWS_PER_COMPONENT * k)
    shares, weights = evaluate(some.values, "posteriors"), some.row_weights()
    purity = (weights @ shares**2 + EMPTY) / (weights @ shares + EMPTY)
    is_small, order = state.weights < SMALL / k, np.argsort(state.weights).tolist()
    spare = int(np.argmin(np.where(is_small, SMALL_PURITY, purity)))
    for component in None, *(c for c in order[:2] if is_small[c] and c != spare):
        _, row = min(em.rows.each(partial(_worst, evaluate, component)), key=lambda pair: pair[0])
        pairs = zip(em.kinds, state.parameters, strict=True)
        moved = (kind.moved(p, spare, order[-1], cells_at(row, kind.place)[0]) for kind, p in pairs)
        yield State(state.weights, tuple(moved))


def _worst(
    evaluate: Callable[[np.ndarray, str], np.ndarray], component: int | None, block: Block
) -> tuple[float, np.ndarray]:
    densities = evaluate(block.values, "densities")
    if component is not None:
        densities[evaluate(block.values, "labels") != component] = np.inf
    return densities.min(), block.values[[densities.argmin()]]
