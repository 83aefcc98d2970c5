"""Gaussian columns with gaps, as a kind of mixture column (kinds.pxd).

Each component fills a row's missing cells M with their conditional means (conditional.pxd). Then

    log p(known cells | c) = log p(filled row | c) + (|M| log(2 pi) - log det P[c][M, M]) / 2

and EM's moments are those of the filled row, plus the conditional covariance of M. So a tile takes
the route of complete rows, with its gaps written anew for each component. The tile is a copy, so
the rows may be any distance apart. Diagonal covariances need no fills: each gap is masked.
"""
from cython cimport floating
from libc.math cimport M_PI, log
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.rows cimport pack_rows
from untaught._kernels.simd cimport FLOAT_LANES, batch, lanes_of, load, lowest_bit, round_up, select
from untaught._kernels.soft.conditional cimport element, expect_cells, invert_block
from untaught._kernels.soft.densities cimport CHAINS, Gaussians, add_log_density, describe, measure
from untaught._kernels.soft.deviations cimport (
    SKIP_GAPS, SQUARES, TILE, add_deviations, fetch_ahead, load_part,
)
from untaught._kernels.soft.kinds cimport Kind, Tile, kind_in
from untaught._kernels.soft.scatter cimport QUEUE, Queue, add_scatter, enqueue

cdef double LOG_2PI = log(2 * M_PI)

cdef struct Places:  # where each part of the scratch begins; the first is a copy of the tile's rows
    Py_ssize_t packed, deviations  # the tile across the lanes, and the scratch of `measure`
    Py_ssize_t gaps  # int32: see `Gaps`
    Py_ssize_t fills  # for each gap, its conditional mean in each component
    Py_ssize_t triangle, column  # for conditional.pxd
    Py_ssize_t scatter, size

cdef struct Gaps:  # of a tile, in the order of its rows
    int32_t* ends  # the gaps of row i are those from ends[i] up to ends[i + 1]
    int32_t* rows
    int32_t* columns

cdef struct Gappy:
    Gaussians gaussians
    Py_ssize_t row_step, width
    const void* means  # with the components across the lanes, and padded to `width`
    const void* precisions  # likewise, if they are matrices
    double* variances  # if they are diagonal: for each component and column
    double* refunds  # likewise: what a gap adds to the squared distance, to undo its constant
    Places at


cdef Places lay_out(Py_ssize_t width, Py_ssize_t depth, Py_ssize_t n_features) noexcept:
    cdef Py_ssize_t tile = n_features * TILE, matrix = depth == n_features
    cdef Places at
    at.packed, at.deviations, at.gaps = tile, 2 * tile, 3 * tile
    at.fills = at.gaps + 2 * TILE + 2 * tile
    at.triangle = at.fills + matrix * tile * width
    at.column = at.triangle + depth * (depth + 1) * 8
    at.scatter = at.column + depth * 16
    at.size = at.scatter + matrix * (round_up(n_features, 16) + 16) * QUEUE
    return at


def scratch_size(Py_ssize_t width, Py_ssize_t depth, Py_ssize_t n_features):
    return lay_out(width, depth, n_features).size


cdef inline Gaps gaps_in(const Gappy* self, floating* scratch) noexcept nogil:
    cdef int32_t* ends = <int32_t*>(scratch + self.at.gaps)
    return Gaps(ends, ends + 2 * TILE, ends + (2 + self.gaussians.n_features) * TILE)


cdef void find_gaps(
    const floating* rows, Py_ssize_t count, uint32_t n_features, Gaps gaps,
) noexcept nogil:
    cdef Py_ssize_t lanes = lanes_of(rows), n_cells = count * n_features, n_gaps = 0, word, v, i
    cdef batch[floating] cells
    cdef uint64_t missing
    cdef uint32_t cell
    for i in range(TILE + 1):
        gaps.ends[i] = 0
    for word in range((n_cells + 63) // 64):
        missing = 0
        for v in range(64 // lanes):
            i = 64 * word + v * lanes
            cells = load_part(rows + i, max(n_cells - i, 0))
            missing |= (cells != cells).mask() << (v * lanes)
        while missing:
            cell = 64 * word + lowest_bit(missing)
            missing &= missing - 1
            gaps.rows[n_gaps], gaps.columns[n_gaps] = cell // n_features, cell % n_features
            n_gaps += 1
            gaps.ends[cell // n_features + 1] = n_gaps
    for i in range(TILE):
        gaps.ends[i + 1] = max(gaps.ends[i + 1], gaps.ends[i])


cdef inline void condition_row(
    const Gappy* self, const Tile* tile, Gaps gaps, Py_ssize_t first, Py_ssize_t size,
    floating* scratch,
) noexcept nogil:
    """Find the fills of one row's gaps, and add the last term of its log density to the joint."""
    cdef Py_ssize_t n_features = self.gaussians.n_features, lanes = lanes_of(scratch)
    cdef Py_ssize_t i = gaps.rows[first], width = self.width, v, c
    cdef const int32_t* missing = gaps.columns + first
    cdef floating* fills = scratch + self.at.fills + first * width
    cdef const floating* precisions
    cdef batch[floating] log_det
    cdef floating terms[FLOAT_LANES]
    for v in range((tile.n_components + lanes - 1) // lanes):
        precisions = <const floating*>self.precisions + v * lanes
        log_det = invert_block(True, precisions, n_features, width, missing, size,
                               scratch + self.at.triangle, scratch + self.at.column)
        expect_cells(scratch + i * n_features, <const floating*>self.means + v * lanes, precisions,
                     n_features, width, missing, size, scratch + self.at.triangle,
                     scratch + self.at.column, fills + v * lanes)
        ((batch[floating](size * LOG_2PI) - log_det) * batch[floating](0.5)).store(&terms[0])
        for c in range(v * lanes, min((v + 1) * lanes, tile.n_components)):
            (<floating*>tile.shares)[c * TILE + i] += terms[c - v * lanes]


cdef inline floating fill_of(
    const Gappy* self, const floating* scratch, Gaps gaps, Py_ssize_t gap, Py_ssize_t c,
) noexcept nogil:
    if self.gaussians.at.diagonal:
        return (<const floating*>self.means)[gaps.columns[gap] * self.width + c]
    return scratch[self.at.fills + gap * self.width + c]


cdef inline void measure_known(
    const Gappy* self, Py_ssize_t c, const floating* packed, Py_ssize_t count, floating* out,
) noexcept nogil:
    """Like `measure`, for the known cells and a diagonal factor."""
    cdef Py_ssize_t n_features = self.gaussians.n_features, lanes = lanes_of(packed), i, strip, j, v
    cdef const floating* mean = <const floating*>self.gaussians.means + c * n_features
    cdef const floating* factor = <const floating*>self.gaussians.factors + c * n_features
    cdef batch[floating] squares[CHAINS]
    cdef batch[floating] z, refund
    for strip in range((count + CHAINS * lanes - 1) // (CHAINS * lanes)):
        i = strip * CHAINS * lanes
        for v in range(CHAINS):
            squares[v] = batch[floating](0)
        for j in range(n_features):
            refund = batch[floating](<floating>self.refunds[c * n_features + j])
            for v in range(CHAINS):
                z = load(packed + j * TILE + i + v * lanes) - batch[floating](mean[j])
                z = z * batch[floating](factor[j])
                squares[v] = squares[v] + select(z == z, z * z, refund)
        for v in range(CHAINS):
            squares[v].store(out + i + v * lanes)


cdef void add_densities(const Gappy* self, const Tile* tile, floating* rows) noexcept nogil:
    cdef Py_ssize_t n_features = self.gaussians.n_features, count = tile.count, gap = 0, size, c, i
    cdef const floating* X = <const floating*>self.gaussians.X + tile.start * self.row_step
    cdef floating* packed = rows + self.at.packed
    cdef floating* deviations = rows + self.at.deviations
    cdef floating squares[TILE]
    cdef bint diagonal = self.gaussians.at.diagonal
    cdef Gaps gaps = gaps_in(self, rows)
    for i in range(count):
        memcpy(rows + i * n_features, X + i * self.row_step, n_features * sizeof(floating))
    if not diagonal:
        find_gaps(rows, count, n_features, gaps)
    while not diagonal and gap < gaps.ends[TILE]:
        size = gaps.ends[gaps.rows[gap] + 1] - gap
        if size == 1:  # the commonest size, whose loops the compiler can then remove
            condition_row(self, tile, gaps, gap, 1, rows)
        else:
            condition_row(self, tile, gaps, gap, size, rows)
        gap += size
    for i in range(n_features):
        deviations[i] = 0
    pack_rows(<const floating*>rows, count, n_features, deviations, 1, packed, TILE)
    for c in range(tile.n_components):
        fetch_ahead(X, self.row_step, c, tile.n_components)
        if diagonal:
            measure_known(self, c, packed, count, &squares[0])
        else:
            for gap in range(gaps.ends[TILE]):
                i = gaps.columns[gap] * TILE + gaps.rows[gap]
                packed[i] = fill_of(self, rows, gaps, gap, c)
            measure(&self.gaussians, c, packed, count, deviations, &squares[0])
        add_log_density(self.gaussians.constants[c], &squares[0], count,
                        <floating*>tile.shares + c * TILE)


cdef void add_diagonal_moments(
    const Gappy* self, const Tile* tile, floating* rows, double* first, double* second,
) noexcept nogil:
    """A gap adds nothing to the first moment, and the component's variance to the second."""
    cdef Py_ssize_t n_features = self.gaussians.n_features, padded = self.gaussians.at.padded
    cdef Py_ssize_t gap, c, i, j
    cdef const floating* shares = <const floating*>tile.shares
    cdef Gaps gaps = gaps_in(self, rows)
    add_deviations(SQUARES | SKIP_GAPS, <const floating*>rows, tile.count, n_features, shares,
                   <const floating*>self.gaussians.means, tile.n_components, first, second, padded)
    find_gaps(rows, tile.count, n_features, gaps)
    for gap in range(gaps.ends[TILE]):
        i, j = gaps.rows[gap], gaps.columns[gap]
        for c in range(tile.n_components):
            second[c * padded + j] += shares[c * TILE + i] * self.variances[c * n_features + j]


cdef inline void add_covariances(
    const Gappy* self, const Tile* tile, Gaps gaps, Py_ssize_t first, Py_ssize_t size,
    floating* scratch, double* second,
) noexcept nogil:
    """Add the conditional covariance of one row's gaps."""
    cdef Py_ssize_t lanes = lanes_of(scratch), v, c, a, b
    cdef const int32_t* missing = gaps.columns + first
    cdef const floating* shares = <const floating*>tile.shares + gaps.rows[first]
    cdef floating* triangle = scratch + self.at.triangle
    cdef const floating* negated
    cdef double* cell
    for v in range((tile.n_components + lanes - 1) // lanes):
        invert_block(False, <const floating*>self.precisions + v * lanes, self.gaussians.n_features,
                     self.width, missing, size, triangle, scratch + self.at.column)
        for a in range(size):
            for b in range(a + 1):
                cell = second + missing[a] * self.gaussians.at.padded + missing[b]
                negated = element(triangle, a, b)
                for c in range(v * lanes, min((v + 1) * lanes, tile.n_components)):
                    cell[c * self.gaussians.at.step] -= shares[c * TILE] * negated[c - v * lanes]


cdef void add_full_moments(
    const Gappy* self, const Tile* tile, floating* rows, double* first, double* second,
) noexcept nogil:
    cdef Py_ssize_t n_features = self.gaussians.n_features, padded = self.gaussians.at.padded
    cdef Py_ssize_t gap, size, c
    cdef Gaps gaps = gaps_in(self, rows)
    cdef Queue queue
    queue.length = 0
    for c in range(tile.n_components):
        enqueue(&queue, <const floating*>tile.shares + c * TILE, 0, tile.count)
        if queue.length:
            for gap in range(gaps.ends[TILE]):
                rows[gaps.rows[gap] * n_features + gaps.columns[gap]] = fill_of(
                    self, rows, gaps, gap, c)
            add_scatter(&queue, <const floating*>rows, n_features,
                        <const floating*>self.gaussians.means + c * n_features,
                        rows + self.at.scatter, first + c * padded,
                        second + c * self.gaussians.at.step, padded)
    gap = 0
    while gap < gaps.ends[TILE]:
        size = gaps.ends[gaps.rows[gap] + 1] - gap
        if size == 1:
            add_covariances(self, tile, gaps, gap, 1, rows, second)
        else:
            add_covariances(self, tile, gaps, gap, size, rows, second)
        gap += size


cdef void add_moments(
    const Gappy* self, const Tile* tile, floating* rows, double* sums,
) noexcept nogil:
    if self.gaussians.at.diagonal:
        add_diagonal_moments(self, tile, rows, sums, sums + self.gaussians.at.second)
    else:
        add_full_moments(self, tile, rows, sums, sums + self.gaussians.at.second)


cdef void write_means(const Gappy* self, const Tile* tile, floating* scratch) noexcept nogil:
    """Fill each gap of X with its mean over all components."""
    cdef floating* X = <floating*>self.gaussians.X + tile.start * self.row_step
    cdef Gaps gaps = gaps_in(self, scratch)
    cdef Py_ssize_t gap, c
    cdef double total, weight, share
    find_gaps(scratch, tile.count, self.gaussians.n_features, gaps)
    for gap in range(gaps.ends[TILE]):
        total = weight = 0
        for c in range(tile.n_components):
            share = (<const floating*>tile.shares)[c * TILE + gaps.rows[gap]]
            if share > 0:
                total, weight = total + share * fill_of(self, scratch, gaps, gap, c), weight + share
        X[gaps.rows[gap] * self.row_step + gaps.columns[gap]] = <floating>(total / weight)


cdef void add_log_joint(const Kind* kind, const Tile* tile, void* scratch) noexcept nogil:
    if kind.single:
        add_densities(<const Gappy*>kind, tile, <float*>scratch)
    else:
        add_densities(<const Gappy*>kind, tile, <double*>scratch)


cdef void add_statistics(
    const Kind* kind, const Tile* tile, void* scratch, double* sums,
) noexcept nogil:
    if kind.single:
        add_moments(<const Gappy*>kind, tile, <float*>scratch, sums)
    else:
        add_moments(<const Gappy*>kind, tile, <double*>scratch, sums)


cdef void impute(const Kind* kind, const Tile* tile, void* scratch, double* sums) noexcept nogil:
    if kind.single:
        write_means(<const Gappy*>kind, tile, <float*>scratch)
    else:
        write_means(<const Gappy*>kind, tile, <double*>scratch)


cdef void point_at(
    Gappy* self, const floating[:, :] X, const floating[:, ::1] means,
    const floating[:, :, ::1] factors, const floating[:, ::1] means_across,
    const floating[:, :, ::1] precisions_across,
) noexcept:
    cdef Py_ssize_t n_components = means.shape[0], n_features = means.shape[1], cell
    cdef double factor
    describe(&self.gaussians, means, factors, <double*>(self + 1))
    self.gaussians.X, self.row_step = &X[0, 0], X.strides[0] // <Py_ssize_t>sizeof(floating)
    self.means, self.precisions = &means_across[0, 0], &precisions_across[0, 0, 0]
    self.width = means_across.shape[1]
    self.at = lay_out(self.width, factors.shape[1], n_features)
    self.variances = self.gaussians.constants + n_components
    self.refunds = self.variances + n_components * n_features
    for cell in range(n_components * n_features if self.gaussians.at.diagonal else 0):
        factor = (&factors[0, 0, 0])[cell]
        self.variances[cell], self.refunds[cell] = 1 / factor / factor, 2 * log(factor) - LOG_2PI


def bind(X, means, factors, means_across, precisions_across, bint imputing):
    """A binding of rows that are each contiguous. If `imputing`, a pass fills the gaps of X.

    The last two arrays have the components last, padded to whole vectors with valid ones.
    """
    binding = (bytearray(sizeof(Gappy) + (len(means) + 2 * means.size) * sizeof(double)), X, means,
               factors, means_across, precisions_across)
    cdef Kind* kind = kind_in(binding)
    if X.itemsize == 4:
        point_at[float](<Gappy*>kind, X, means, factors, means_across, precisions_across)
    else:
        point_at[double](<Gappy*>kind, X, means, factors, means_across, precisions_across)
    kind.add_log_joint, kind.scratch_size = add_log_joint, (<Gappy*>kind).at.size
    kind.add_statistics = impute if imputing else add_statistics
    return binding
