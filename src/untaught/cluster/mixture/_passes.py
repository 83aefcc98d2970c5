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


class Term(NamedTuple):
    """The log density of one kind of column, with given parameters, as a term of the log joint."""

    bind: Callable[[np.ndarray], tuple[object, ...]]  # a block's values; see kinds.pxd
    row_work: float
    scratch_size: int
    n_sums: int


def passes_for(
    terms: Sequence[Term], n_components: int, n_samples: int, dtype: DTypeLike
) -> Passes:
    row_work, size = n_components * float(BAYES_COST), n_components * expectation.TILE_ROWS
    for term in terms:
        row_work, size = row_work + term.row_work, size + term.scratch_size
    return Passes(n_samples, row_work, size, dtype)


def accumulate(
    passes: Passes,
    terms: Sequence[Term],
    priors: np.ndarray,
    rows: Rows,
    label: Labeler | None = None,
) -> np.ndarray:
    """The sums that expectation.pyx describes. ``label(values)`` may replace the E step."""
    (sums,) = rows.sum(partial(_block_sums, passes, terms, priors, label), passes.row_work)
    return sums if sums.flags.writeable else sums.copy()


def _block_sums(
    passes: Passes, terms: Sequence[Term], priors: np.ndarray, label: Labeler | None, block: Block
) -> tuple[np.ndarray]:
    values, n_samples, size = block.values, block.n_samples, len(priors) + 1
    bindings, labels = [term.bind(values) for term in terms], label and label(values)
    for term in terms:
        size += term.n_sums
    arguments = bindings, priors, n_samples, block.weights, labels
    return (passes.sum(lambda *to: expectation.accumulate(*to, *arguments), n_samples, (size,)),)


def evaluate(
    terms: Sequence[Term],
    priors: np.ndarray,
    block: Block,
    output: str,
    dtype: np.dtype,
    shown: np.dtype,
) -> np.ndarray:
    """Each row's "labels", "posteriors" or "densities", from `dtype` narrowed to `shown`."""
    passes = passes_for(terms, len(priors), block.n_samples, dtype)

    def fill(values: np.ndarray, out: np.ndarray) -> None:
        wide = out if output == "labels" or dtype == shown else np.empty(out.shape, dtype)
        scratch, bindings = passes.scratch(len(out)), [term.bind(values) for term in terms]
        expectation.evaluate(scratch, bindings, priors, len(out), **{output: wide})
        if wide is not out:
            np.maximum(wide, np.finfo(shown).min, out=out, casting="same_kind")

    row_shape = (len(priors),) if output == "posteriors" else ()
    return block.map(fill, passes.row_work, row_shape, np.intp if output == "labels" else shown)
