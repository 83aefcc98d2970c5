"""A mixture's E step over any kinds of column, alone or fused with the sums of its M step.

    joint[c, i] = log priors[c] + sum over kinds of log p(the kind's cells in row i | c)

kinds.pxd says what a kind supplies. Each thread's scratch holds a tile of the joint, and then each
kind's scratch. Each shard's sums hold each kind's sums, the weight of each component, and last the
log-likelihood. In a survey, the entropy of the posteriors takes the place of the kinds' sums.
"""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport log, pow
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from untaught._kernels.rows cimport shard_start, unpack_rows
from untaught._kernels.soft.deviations cimport TILE, read_weights
from untaught._kernels.soft.kinds cimport Kind, Tile, kind_in
from untaught._kernels.soft.posterior cimport apply_bayes, weigh, write_entropies, write_labels

TILE_ROWS = TILE
cdef double TINY = 1e-300  # stands in for a weight of 0


cdef cppclass Model:
    vector[Kind*] kinds
    vector[double] log_priors
    Py_ssize_t n_sums  # of all the kinds
    double cutoff
    bint survey


cdef int assemble(Model* model, list bindings, const double[::1] priors, bint single) except -1:
    cdef Kind* kind
    cdef Py_ssize_t c
    model.n_sums, model.cutoff = 0, 0
    for binding in bindings:
        kind = kind_in(binding)
        if kind.single != single:
            raise TypeError("All kinds of column must be bound in the type of the scratch.")
        model.kinds.push_back(kind)
        model.n_sums, model.cutoff = model.n_sums + kind.n_sums, max(model.cutoff, kind.cutoff)
    model.log_priors.resize(priors.shape[0])
    for c in range(priors.shape[0]):
        model.log_priors[c] = log(max(priors[c], TINY))
    return 0


cdef void write_joint(Model* model, const Tile* tile, floating* shares) noexcept nogil:
    """Write the log joint to `shares`, which begins the scratch."""
    cdef floating* scratch = shares + tile.n_components * TILE
    cdef floating prior
    cdef Py_ssize_t c, i
    for c in range(tile.n_components):
        prior = <floating>model.log_priors[c]
        for i in range(TILE):
            shares[c * TILE + i] = prior
    for kind in model.kinds:
        kind.add_log_joint(kind, tile, scratch)
        scratch += kind.scratch_size


cdef void mark_labels(
    const int32_t* labels, const Tile* tile, floating* shares, floating* evidence,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(tile.n_components * TILE):
        shares[i] = 0
    for i in range(TILE):
        evidence[i] = 0
    for i in range(tile.count):
        shares[labels[tile.start + i] * TILE + i] = 1


cdef void add_statistics(
    Model* model, const Tile* tile, floating* scratch, double* sums,
) noexcept nogil:
    for kind in model.kinds:
        kind.add_statistics(kind, tile, scratch, sums)
        scratch += kind.scratch_size
        sums += kind.n_sums


cdef void sum_shard(
    Model* model, const double* weights, const int32_t* labels, Py_ssize_t begin, Py_ssize_t stop,
    floating* shares, double* sums,
) noexcept nogil:
    cdef Py_ssize_t n_components = model.log_priors.size(), c
    cdef Tile tile = Tile(begin, 0, n_components, True, False, shares)
    cdef double* totals = sums + (1 if model.survey else model.n_sums)
    cdef floating evidence[TILE]
    cdef floating row_weights[TILE]
    while tile.start < stop:
        tile.count = min(<Py_ssize_t>TILE, stop - tile.start)
        tile.first, tile.last = tile.start == begin, tile.start + tile.count == stop
        if labels == NULL:
            write_joint(model, &tile, shares)
            apply_bayes(shares, tile.count, n_components, <floating>model.cutoff, &evidence[0])
        else:
            mark_labels(labels, &tile, shares, &evidence[0])
        read_weights(weights, tile.start, tile.count, &row_weights[0])
        totals[n_components] += weigh(&evidence[0], &row_weights[0], tile.count)
        if model.survey:
            write_entropies(shares, tile.count, n_components, &evidence[0])
            sums[0] += weigh(&evidence[0], &row_weights[0], tile.count)
        for c in range(n_components):
            totals[c] += weigh(shares + c * TILE, &row_weights[0], tile.count)
        if not model.survey:
            add_statistics(model, &tile, shares + n_components * TILE, sums)
        tile.start += TILE


def accumulate(
    list bindings, const double[::1] priors, Py_ssize_t n_samples, const double[::1] weights,
    const int32_t[::1] labels, bint survey, floating[:, ::1] scratch, double[:, ::1] sums,
):
    """Add up each shard's sums. `labels`, if given, replace the E step."""
    cdef Py_ssize_t n_shards = sums.shape[0], shard
    cdef const double* row_weights = <const double*>NULL if weights is None else &weights[0]
    cdef const int32_t* row_labels = <const int32_t*>NULL if labels is None else &labels[0]
    cdef int n_threads = scratch.shape[0]
    cdef Model model
    assemble(&model, bindings, priors, floating is float)
    model.survey = survey
    for shard in prange(n_shards, nogil=True, schedule="dynamic", num_threads=n_threads):
        sum_shard(&model, row_weights, row_labels, shard_start(shard, n_shards, n_samples),
                  shard_start(shard + 1, n_shards, n_samples), &scratch[threadid(), 0],
                  &sums[shard, 0])


cpdef double estimate_priors(double[::1] sizes, double[::1] priors) noexcept:
    """Write the components' shares of the weight, once no size is 0. Return the total weight."""
    cdef double total = 0
    cdef Py_ssize_t c
    for c in range(priors.shape[0]):
        sizes[c] = max(sizes[c], TINY)
        total += sizes[c]
    for c in range(priors.shape[0]):
        priors[c] = sizes[c] / total
    return total


def extrapolate_priors(
    const double[::1] earlier, const double[::1] later, double share, double[::1] priors,
):
    """Go on from `later`, by this share of its growth from `earlier`."""
    cdef Py_ssize_t c
    for c in range(priors.shape[0]):
        priors[c] = later[c] * pow(max(later[c], TINY) / max(earlier[c], TINY), share)
    estimate_priors(priors, priors)


cdef void write_tile(
    Model* model, Py_ssize_t start, Py_ssize_t n_samples, floating* shares,
    floating* densities, floating* posteriors, Py_ssize_t* labels,
) noexcept nogil:
    cdef Py_ssize_t count = min(<Py_ssize_t>TILE, n_samples - start), i
    cdef Py_ssize_t n_components = model.log_priors.size()
    cdef Tile tile = Tile(start, count, n_components, True, True, shares)
    cdef floating evidence[TILE]
    write_joint(model, &tile, shares)
    if labels != NULL:
        write_labels(shares, count, n_components, labels + start)
        return
    apply_bayes(shares, count, n_components, 80 if floating is float else 700, &evidence[0])
    if densities != NULL:
        for i in range(count):
            densities[start + i] = evidence[i]
    else:
        unpack_rows(<const floating*>shares, TILE, count, n_components,
                    posteriors + start * n_components, n_components)


def evaluate(
    floating[:, ::1] scratch, list bindings, const double[::1] priors, Py_ssize_t n_samples,
    floating[::1] densities=None, floating[:, ::1] posteriors=None, Py_ssize_t[::1] labels=None,
):
    """Fill the one output that is given: log densities, posteriors or likeliest components."""
    cdef floating* to_densities = <floating*>NULL if densities is None else &densities[0]
    cdef floating* to_posteriors = <floating*>NULL if posteriors is None else &posteriors[0, 0]
    cdef Py_ssize_t* to_labels = <Py_ssize_t*>NULL if labels is None else &labels[0]
    cdef Py_ssize_t t
    cdef int n_threads = scratch.shape[0]
    cdef Model model
    assemble(&model, bindings, priors, floating is float)
    for t in prange((n_samples + TILE - 1) // TILE, nogil=True, schedule="guided",
                    num_threads=n_threads):
        write_tile(&model, t * TILE, n_samples, &scratch[threadid(), 0], to_densities,
                   to_posteriors, to_labels)
