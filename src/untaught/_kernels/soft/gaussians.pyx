"""Gaussian columns, as a kind of mixture column (kinds.pxd): their densities and moments.

The scratch holds a tile of squared distances; a tile of rows and one of their deviations, unless
they are wide and the factors diagonal; and for matrices, the scratch of `add_scatter` and a queue
for each component.
"""
from cython cimport floating

from untaught._kernels.rows cimport pack_rows
from untaught._kernels.simd cimport round_up
from untaught._kernels.soft.densities cimport Gaussians, add_log_density, describe, measure
from untaught._kernels.soft.deviations cimport SQUARES, TILE, add_deviations, fetch_ahead
from untaught._kernels.soft.kinds cimport Kind, Tile, kind_in
from untaught._kernels.soft.moments cimport Moments, lay_out
from untaught._kernels.soft.scatter cimport QUEUE, Queue, add_scatter, enqueue
from untaught._kernels.soft.wide cimport WIDE, measure_wide


cdef Py_ssize_t scratch_size(Py_ssize_t n_components, Py_ssize_t n_features, Moments at) noexcept:
    cdef Py_ssize_t size = n_components * TILE
    if not (at.diagonal and n_features >= WIDE):
        size += 2 * n_features * TILE
    if not at.diagonal:
        size += (at.padded + 16) * QUEUE + n_components * <Py_ssize_t>(sizeof(Queue) // 4)
    return round_up(size, 16)


def sizes(Py_ssize_t n_components, Py_ssize_t n_factors, Py_ssize_t depth, Py_ssize_t n_features):
    """For factors of this shape: the lengths of the scratch and of the sums."""
    cdef Py_ssize_t[3] shape = [n_factors, depth, n_features]
    cdef Moments at = lay_out(n_components, shape)
    return scratch_size(n_components, n_features, at), at.size


cdef void add_densities(const Gaussians* self, const Tile* tile, floating* squares) noexcept nogil:
    cdef Py_ssize_t n_components = tile.n_components, n_features = self.n_features, c, j
    cdef const floating* X = <const floating*>self.X + tile.start * n_features
    cdef floating* packed = squares + n_components * TILE
    cdef floating* deviations = packed + n_features * TILE
    if self.depth == 1 and n_features >= WIDE:
        measure_wide(True, X, tile.count, n_features, <const floating*>self.means,
                     <const floating*>self.factors, n_components, squares)
    else:
        for j in range(n_features):
            deviations[j] = 0
        pack_rows(X, tile.count, n_features, deviations, 1, packed, TILE)
        for c in range(n_components):
            fetch_ahead(X, n_features, c, n_components)
            measure(self, c, packed, tile.count, deviations, squares + c * TILE)
    for c in range(n_components):
        add_log_density(self.constants[c], squares + c * TILE, tile.count,
                        <floating*>tile.shares + c * TILE)


cdef void add_moments(
    const Gaussians* self, const Tile* tile, floating* scratch, double* sums,
) noexcept nogil:
    cdef Py_ssize_t n_components = tile.n_components, n_features = self.n_features, c
    cdef const floating* X = <const floating*>self.X
    cdef const floating* means = <const floating*>self.means
    cdef const floating* shares = <const floating*>tile.shares
    cdef Moments at = self.at
    if at.diagonal:
        add_deviations(SQUARES, X + tile.start * n_features, tile.count, n_features, shares, means,
                       n_components, sums, sums + at.second, at.padded)
        return
    scratch += (n_components + 2 * n_features) * TILE
    cdef Queue* queues = <Queue*>(scratch + (at.padded + 16) * QUEUE)
    for c in range(n_components):
        if tile.first:
            queues[c].length = 0
        enqueue(queues + c, shares + c * TILE, tile.start, tile.count)
        if queues[c].length > (0 if tile.last else QUEUE - TILE):
            add_scatter(queues + c, X, n_features, means + c * n_features, scratch,
                        sums + c * at.padded, sums + at.second + c * at.step, at.padded)


cdef void add_log_joint(const Kind* kind, const Tile* tile, void* scratch) noexcept nogil:
    if kind.single:
        add_densities(<const Gaussians*>kind, tile, <float*>scratch)
    else:
        add_densities(<const Gaussians*>kind, tile, <double*>scratch)


cdef void add_statistics(
    const Kind* kind, const Tile* tile, void* scratch, double* sums,
) noexcept nogil:
    if kind.single:
        add_moments(<const Gaussians*>kind, tile, <float*>scratch, sums)
    else:
        add_moments(<const Gaussians*>kind, tile, <double*>scratch, sums)


cdef void point_at(
    Gaussians* self, const floating[:, ::1] X, const floating[:, ::1] means,
    const floating[:, :, ::1] factors,
) noexcept:
    describe(self, means, factors, <double*>(self + 1))
    self.X = &X[0, 0]
    self.kind.add_log_joint, self.kind.add_statistics = add_log_joint, add_statistics
    self.kind.scratch_size = scratch_size(means.shape[0], means.shape[1], self.at)


def bind(X, means, factors):
    """A binding of complete rows. All three arrays are contiguous, and of one float type."""
    binding = bytearray(sizeof(Gaussians) + len(means) * sizeof(double)), X, means, factors
    if X.itemsize == 4:
        point_at[float](<Gaussians*>kind_in(binding), X, means, factors)
    else:
        point_at[double](<Gaussians*>kind_in(binding), X, means, factors)
    return binding
