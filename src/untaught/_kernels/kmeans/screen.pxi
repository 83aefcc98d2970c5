# A screen finds each row's nearest centre with cheap arithmetic and a proven bound on its error,
# and leaves the close calls to the exact formula. All screens therefore give the same labels.
#
# A screen holds the centres in a form of its own. Unless it remembers, `assign` writes only to its
# arguments, so that any number of calls can share the screen.
#
# Uses table.pxi: Memory, Table, center_at, exact_distance.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.simd cimport count_bits

cdef double ROUNDING = 2.0 ** -24  # the relative error of one float32 operation
cdef float TRUSTED = 1e30  # float32 squares beyond this may overflow, and are not relied on

cdef enum:
    CHUNK_ROWS = 4096

cdef int32_t[256][8] SET_BITS  # the positions of the set bits of each byte
for _byte in range(256):
    for _rank, _bit in enumerate([_bit for _bit in range(8) if _byte >> _bit & 1]):
        SET_BITS[_byte][_rank] = _bit


cdef inline Py_ssize_t list_bits(uint64_t mask, int n_bits, int32_t first,
                                 int32_t* out) noexcept nogil:
    """List first + the position of each set bit, without a branch. May write 8 values too many."""
    cdef Py_ssize_t count = 0, part, i
    cdef int32_t positions[8]
    cdef uint64_t byte
    for part in range((n_bits + 7) // 8):
        byte = mask >> (8 * part) & 255
        for i in range(8):
            positions[i] = SET_BITS[byte][i] + first + 8 * <int32_t>part
        memcpy(out + count, positions, sizeof(positions))
        count += count_bits(byte)
    return count


cdef class Screen:
    """No screen at all: the exact formula for every pair, which suits a handful of rows."""
    cdef Table* table
    cdef bint remembers  # whether it keeps bounds from one assignment to the next

    cdef int open(self, Memory memory) except -1:
        return 0

    cdef void* take_scratch(self, Memory memory, Py_ssize_t n_rows) except? NULL:
        """What one thread needs to assign chunks of a table with so many rows."""
        return NULL

    cdef Py_ssize_t most_rows(self) noexcept:
        """The size of a chunk, which is one thread's task and should take a few milliseconds."""
        cdef double row_work = self.table.n_clusters * (self.table.n_features + 5.0)
        return <Py_ssize_t>min(2.0 ** 26 / row_work + 1, <double>CHUNK_ROWS)

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        """Take up to this much memory for whatever speeds up repeated assignments."""
        return 0

    cdef void pack_center(self, Py_ssize_t c, void* scratch) noexcept nogil:
        """Take in a centre that has moved. Threads may do so for different centres at once."""

    cdef void follow_centers(self) noexcept nogil:
        """Prepare for an assignment, after the centres have moved by `table.drift`."""

    cdef void forget(self, Py_ssize_t row) noexcept nogil:
        """Drop what is known of a row whose label was changed from outside."""

    cdef void assign(self, const Table* table, Py_ssize_t start, Py_ssize_t stop,
                     void* scratch) noexcept nogil:
        """Label a chunk of rows, as `table` has them."""
        cdef Py_ssize_t row
        for row in range(start, stop):
            self.settle(table, row)

    cdef void settle(self, const Table* table, Py_ssize_t row) noexcept nogil:
        self.settle_among(table, row, NULL, table.n_clusters)

    cdef void settle_among(self, const Table* table, Py_ssize_t row, const int32_t* candidates,
                           Py_ssize_t count) noexcept nogil:
        """`candidates` rise; NULL stands for all the centres."""
        cdef double best = INFINITY, distance
        cdef Py_ssize_t label = 0, i, c
        for i in range(count):
            c = candidates[i] if candidates else i
            distance = exact_distance(table, row, center_at(table, c))
            if distance != distance:  # the row has a NaN
                break
            label = c if distance < best else label
            best = distance if distance < best else best
        table.labels[row] = label
        if best == INFINITY:
            table.overflowed[0] = True
