"""A mixture's passes over rows, which are the same for all kinds of column."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from untaught._kernels.soft import expectation
from untaught._runtime.passes import Passes
from untaught._tables.rows import Block, Rows

BAYES_COST = 50  # multiply-adds for each row and component

Labeler = Callable[[np.ndarray], np.ndarray]


class Place(NamedTuple):
    """Where one kind's cells are among the bytes of a row that holds several kinds."""

    span: slice
    dtype: np.dtype


def joined(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, Sequence[Place | None]]:
    """The kinds' cells side by side in one array, as `Rows` needs them, and the place of each."""
    if len(parts) == 1:
        return parts[0], [None]
    places, start = [], 0
    for part in parts:
        places.append(Place(slice(start, start + part.shape[1] * part.itemsize), part.dtype))
        start = -(-places[-1].span.stop // 8) * 8
    values = np.zeros((len(parts[0]), start), np.uint8)
    for part, place in zip(parts, places, strict=True):
        cells_at(values, place)[:] = part
    return values, places


def cells_at(values: np.ndarray, place: Place | None) -> np.ndarray:
    return values if place is None else values[:, place.span].view(place.dtype)


def own_cells(place: Place | None, block: Block) -> Block:
    return Block(cells_at(block.values, place), block.weights)


class Term(NamedTuple):
    """The log density of one kind of column, with given parameters, as a term of the log joint."""

    bind: Callable[[np.ndarray], tuple[object, ...]]  # the kind's cells; see kinds.pxd
    place: Place | None
    row_work: float
    scratch_size: int
    n_sums: int


def row_work_of(terms: Sequence[Term], n_components: int) -> float:
    return n_components * BAYES_COST + sum(term.row_work for term in terms)


def passes_for(
    terms: Sequence[Term], n_components: int, n_samples: int, dtype: DTypeLike
) -> Passes:
    size = n_components * expectation.TILE_ROWS + sum(term.scratch_size for term in terms)
    return Passes(n_samples, row_work_of(terms, n_components), size, dtype)


def accumulate(
    passes: Passes,
    terms: Sequence[Term],
    priors: np.ndarray,
    rows: Rows,
    label: Labeler | None = None,
    survey: bool = False,
) -> np.ndarray:
    """The sums that expectation.pyx describes. ``label(values)`` may replace the E step."""
    (sums,) = rows.sum(partial(_block_sums, passes, terms, priors, label, survey), passes.row_work)
    return sums if sums.flags.writeable else sums.copy()


def _block_sums(
    passes: Passes,
    terms: Sequence[Term],
    priors: np.ndarray,
    label: Labeler | None,
    survey: bool,
    block: Block,
) -> tuple[np.ndarray]:
    values, bindings, n_sums = block.values, [], 0
    for term in terms:
        bindings.append(term.bind(cells_at(values, term.place)))
        n_sums += term.n_sums
    labels, shape = label and label(values), ((1 if survey else n_sums) + len(priors) + 1,)
    arguments = bindings, priors, len(values), block.weights, labels, survey
    return (passes.sum(partial(expectation.accumulate, *arguments), len(values), shape),)


def evaluate(
    terms: Sequence[Term],
    priors: np.ndarray,
    values: np.ndarray,
    output: str,
    dtype: np.dtype,
    shown: np.dtype,
) -> np.ndarray:
    """Each row's "labels", "posteriors" or "densities", from `dtype` narrowed to `shown`."""
    passes = passes_for(terms, len(priors), len(values), dtype)

    def fill(values: np.ndarray, out: np.ndarray) -> None:
        wide = out if output == "labels" or dtype == shown else np.empty(out.shape, dtype)
        bindings = [term.bind(cells_at(values, term.place)) for term in terms]
        expectation.evaluate(passes.scratch(len(out)), bindings, priors, len(out), **{output: wide})
        if wide is not out:
            np.maximum(wide, np.finfo(shown).min, out=out, casting="same_kind")

    row_shape = (len(priors),) if output == "posteriors" else ()
    return Block(values).map(
        fill, passes.row_work, row_shape, np.intp if output == "labels" else shown
    )
