"""Categorical columns, as a kind of mixture column (kinds.pxd): their look-ups and counts.

    log p(row i | c) = sum over g of table[offsets[g] + codes[i, g], c]
    counts[offsets[g] + codes[i, g], c] += weight[i] posterior[i, c]

Both have the components across the lanes: `table` and `counts` are padded to a multiple of 8
components. Bayes' rule has the rows across the lanes, so a tile is transposed on the way there and
back. The scratch holds a tile in either layout, then a row of zeros.
"""
from libc.stdint cimport uint16_t

from untaught._kernels.rows cimport pack_rows, unpack_rows
from untaught._kernels.simd cimport DOUBLE_LANES, batch, load
from untaught._kernels.soft.deviations cimport TILE
from untaught._kernels.soft.kinds cimport Kind, Tile, kind_in

cdef enum:
    ROWS = 8  # whose sums of look-ups are under way at once
    CUTOFF = 600  # a posterior below exp(-600) is 0, so that no product with it is subnormal

cdef struct Categories:
    Kind kind
    const uint16_t* codes
    Py_ssize_t row, step  # the strides of `codes`
    const Py_ssize_t* offsets
    const double* table
    Py_ssize_t n_groups, padded


cdef inline void look_up(
    int size, Categories self, const uint16_t* codes, const double* table, double* out,
) noexcept nogil:
    """One vector of the log densities of `size` rows."""
    cdef batch[double] joint[ROWS]
    cdef const double* part
    cdef Py_ssize_t g, i
    for i in range(size):
        joint[i] = batch[double](0)
    for g in range(self.n_groups):
        part = table + self.offsets[g] * self.padded
        for i in range(size):
            joint[i] = joint[i] + load(part + codes[g * self.step + i * self.row] * self.padded)
    for i in range(size):
        joint[i].store(out + i * self.padded)


cdef void add_log_joint(const Kind* kind, const Tile* tile, void* scratch) noexcept nogil:
    cdef Categories self = (<const Categories*>kind)[0]
    cdef const uint16_t* codes = self.codes + tile.start * self.row
    cdef Py_ssize_t padded = self.padded, count = tile.count, i, v, c
    cdef double* by_row = <double*>scratch
    cdef double* packed = by_row + TILE * padded
    cdef double* joint = <double*>tile.shares
    for v in range((tile.n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, i = v * DOUBLE_LANES, 0
        while i + ROWS <= count:
            look_up(ROWS, self, codes + i * self.row, self.table + c, by_row + i * padded + c)
            i += ROWS
        while i < count:
            look_up(1, self, codes + i * self.row, self.table + c, by_row + i * padded + c)
            i += 1
    pack_rows(<const double*>by_row, count, padded, packed + TILE * padded, 1.0, packed, TILE)
    for v in range(tile.n_components * TILE // DOUBLE_LANES):
        i = v * DOUBLE_LANES
        (load(joint + i) + load(packed + i)).store(joint + i)


cdef inline void add_shares(
    int size, Categories self, const uint16_t* codes, const double* by_row, double* counts,
) noexcept nogil:
    cdef batch[double] share[ROWS]
    cdef double* part
    cdef double* cell
    cdef Py_ssize_t g, i
    for i in range(size):
        share[i] = load(by_row + i * self.padded)
    for g in range(self.n_groups):
        part = counts + self.offsets[g] * self.padded
        for i in range(size):
            cell = part + codes[g * self.step + i * self.row] * self.padded
            (load(cell) + share[i]).store(cell)


cdef void add_statistics(
    const Kind* kind, const Tile* tile, void* scratch, double* counts,
) noexcept nogil:
    cdef Categories self = (<const Categories*>kind)[0]
    cdef const uint16_t* codes = self.codes + tile.start * self.row
    cdef Py_ssize_t padded = self.padded, count = tile.count, i, v, c
    cdef double* by_row = <double*>scratch
    unpack_rows(<const double*>tile.shares, TILE, count, tile.n_components, by_row, padded)
    for v in range((tile.n_components + DOUBLE_LANES - 1) // DOUBLE_LANES):
        c, i = v * DOUBLE_LANES, 0
        while i + ROWS <= count:
            add_shares(ROWS, self, codes + i * self.row, by_row + i * padded + c, counts + c)
            i += ROWS
        while i < count:
            add_shares(1, self, codes + i * self.row, by_row + i * padded + c, counts + c)
            i += 1


cpdef Py_ssize_t scratch_size(Py_ssize_t padded) noexcept:
    return (2 * TILE + 2) * padded


def bind(codes, offsets, table):
    """A binding, in float64. The sums are the counts, laid out like the table."""
    cdef const uint16_t[:, :] cells = codes
    cdef const Py_ssize_t[::1] starts = offsets
    cdef const double[:, ::1] logs = table
    binding = bytearray(sizeof(Categories)), codes, offsets, table
    (<Categories*>kind_in(binding))[0] = Categories(
        Kind(add_log_joint, add_statistics, False, CUTOFF, scratch_size(logs.shape[1]),
             logs.shape[0] * logs.shape[1]),
        &cells[0, 0], cells.strides[0] // 2, cells.strides[1] // 2, &starts[0], &logs[0, 0],
        cells.shape[1], logs.shape[1])
    return binding
