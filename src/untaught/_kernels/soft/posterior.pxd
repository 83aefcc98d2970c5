# Bayes' rule for a tile of rows, which lie across the lanes:
#
#     evidence[i] = log of the sum over c of exp(joint[c, i])
#     posterior[c, i] = exp(joint[c, i] - evidence[i])
from cython cimport floating

from untaught._kernels.powers cimport exp_or_zero, quick_log
from untaught._kernels.simd cimport batch, fnma, lanes_of, load, maximum, reduce_add, select
from untaught._kernels.soft.deviations cimport TILE


cdef inline void apply_bayes(
    floating* joint, Py_ssize_t count, Py_ssize_t n_components, floating cutoff, floating* evidence,
) noexcept nogil:
    """Overwrite `joint`. What is `cutoff` or more below a row's greatest value becomes 0."""
    cdef floating totals[TILE]
    cdef batch[floating] top, total, term
    cdef Py_ssize_t lanes = lanes_of(joint), n_vectors = (count + lanes - 1) // lanes, v, c, i
    # In short loops of their own, many long chains of arithmetic are under way at once.
    for v in range(n_vectors):
        top = load(joint + v * lanes)
        for c in range(1, n_components):
            top = maximum(top, load(joint + c * TILE + v * lanes))
        top.store(evidence + v * lanes)
    for v in range(n_vectors):
        top, total = load(evidence + v * lanes), batch[floating](0)
        for c in range(n_components):
            term = exp_or_zero(load(joint + c * TILE + v * lanes) - top, cutoff, joint)
            term.store(joint + c * TILE + v * lanes)
            total = total + term
        total.store(totals + v * lanes)
    for v in range(n_vectors):
        i = v * lanes
        (load(evidence + i) + quick_log(load(&totals[i]), joint)).store(evidence + i)
        (batch[floating](1) / load(&totals[i])).store(&totals[i])
    for v in range(n_vectors):
        total = load(&totals[v * lanes])
        for c in range(n_components):
            (load(joint + c * TILE + v * lanes) * total).store(joint + c * TILE + v * lanes)


cdef inline double weigh(
    floating* values, const floating* weights, Py_ssize_t count,
) noexcept nogil:
    """Multiply a row of a tile by the rows' weights, and return its sum."""
    cdef batch[floating] term, total = batch[floating](0)
    cdef Py_ssize_t lanes = lanes_of(values), v
    for v in range((count + lanes - 1) // lanes):
        term = load(values + v * lanes) * load(weights + v * lanes)
        term.store(values + v * lanes)
        total = total + term
    return reduce_add(total)


cdef inline void write_entropies(
    const floating* shares, Py_ssize_t count, Py_ssize_t n_components, floating* entropies,
) noexcept nogil:
    """The entropy of each row's posterior."""
    cdef batch[floating] share, total
    cdef Py_ssize_t lanes = lanes_of(shares), v, c
    for v in range((count + lanes - 1) // lanes):
        total = batch[floating](0)
        for c in range(n_components):
            share = load(shares + c * TILE + v * lanes)
            total = fnma(share, quick_log(maximum(share, batch[floating](1e-30)), shares), total)
        total.store(entropies + v * lanes)


cdef inline void write_labels(
    const floating* shares, Py_ssize_t count, Py_ssize_t n_components, Py_ssize_t* labels,
) noexcept nogil:
    """The component with the greatest log joint for each row; the first of them in a tie."""
    cdef floating found[TILE]
    cdef batch[floating] top, label, share
    cdef Py_ssize_t lanes = lanes_of(shares), v, c, i
    for v in range((count + lanes - 1) // lanes):
        top, label = load(shares + v * lanes), batch[floating](0)
        for c in range(1, n_components):
            share = load(shares + c * TILE + v * lanes)
            label = select(share > top, batch[floating](c), label)
            top = maximum(top, share)
        label.store(found + v * lanes)
    for i in range(count):
        labels[i] = <Py_ssize_t>found[i]
