# Each cluster's statistics about its own centre, in float64 and scaled:
#
#     [ sum of w (x - c) | sum of w (x - c)² | sum of w, rows, rows that came or went ]
#
# With gaps, each column's sum of w over its known cells follows.
#
# Offsets from the centre stay small wherever the data lies. After one full pass, only rows that
# changed cluster are taken out and put in, which leaves the squares stale until the next.
#
# Shards of rows have sums of their own, merged in order into the first. Where the sums are too
# large to have many shards, threads also take spans of clusters, which changes no order.
#
# Uses table.pxi: Memory, Table and its accessors, offsets, in_rows.
cimport cython
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from untaught._kernels.common.columns cimport rows_in_cache
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, batch, fma, load, lowest_bit, reduce_add, select,
)

cdef enum:
    WEIGHT = 0
    COUNT = 1
    TRAFFIC = 2
    TALLIES = 8  # room for those three, in a whole cache line
    LISTED_ROWS = 1024  # changed rows that are listed together
    FETCHED_ROWS = 24  # and how many of them are on their way from memory
    MAX_SHARDS = 64


cdef inline void add_cells(Kind kind, bint gaps, bint squares, const Table* table, Py_ssize_t row,
                           Py_ssize_t cluster, double sign, double* sums) noexcept nogil:
    cdef const char* x = row_at(table, row)
    cdef const double* center = center_at(table, cluster)
    cdef double weight = sign * weight_of(table, row), scale = table.scale
    cdef Py_ssize_t n_features = table.n_features, stride = table.stride, j = 0
    cdef double* cell_weights = sums + 2 * stride + TALLIES
    cdef batch[double] offset, weighted
    while j < n_features:
        offset = offsets(kind, x, center, j, min(n_features - j, DOUBLE_LANES), scale)
        if gaps:
            weighted = select(offset == offset, batch[double](weight), batch[double](0))
            (load(cell_weights + j) + weighted).store(cell_weights + j)
            offset = known(True, offset)
        weighted = offset * batch[double](weight)
        (load(sums + j) + weighted).store(sums + j)
        if squares:
            fma(weighted, offset, load(sums + stride + j)).store(sums + stride + j)
        j += DOUBLE_LANES
    sums[2 * stride + WEIGHT] += weight
    sums[2 * stride + COUNT] += sign
    sums[2 * stride + TRAFFIC] += 1


cdef inline void add_row(bint squares, const Table* table, Py_ssize_t row, Py_ssize_t cluster,
                         double sign, double* sums) noexcept nogil:
    """The usual kinds of table get loops without a branch."""
    if table.gaps or table.kind > FLOAT32:
        add_cells(table.kind, table.gaps, squares, table, row, cluster, sign, sums)
    elif table.single:
        add_cells(FLOAT32, False, squares, table, row, cluster, sign, sums)
    else:
        add_cells(FLOAT64, False, squares, table, row, cluster, sign, sums)


@cython.final
cdef class Sums:
    cdef Table* table
    cdef object array
    cdef double* values  # the same
    cdef int32_t* counted  # the labels that the sums reflect
    cdef bint means_only  # then a full pass leaves out the squares
    cdef Py_ssize_t width, shard_size, n_shards, n_spans

    cdef int open(self, Memory memory, Table* table, int n_threads) except -1:
        self.table = table
        self.width = (2 + table.gaps) * table.stride + TALLIES
        cdef Py_ssize_t n_bytes = 8 * self.width * table.n_clusters, rows_each = 64
        # Merging must stay cheap beside a late iteration, in which few rows change.
        self.n_shards = 1
        while self.n_shards < MAX_SHARDS and self.n_shards * n_bytes <= 2 ** 21 and (
            table.n_samples >= self.n_shards * max(4096, rows_each * table.n_clusters)
        ):
            self.n_shards *= 2
            rows_each = 64 if self.n_shards < 16 else 512
        self.n_spans = (n_threads + self.n_shards - 1) // self.n_shards
        self.shard_size = n_bytes // 8 + 512  # a gap keeps each core's prefetcher to its own shard
        self.array = memory.take_array((self.n_shards - 1) * self.shard_size + n_bytes // 8)
        cdef double[::1] values = self.array
        self.values = &values[0]
        return 0

    cdef inline double* offsets_of(self, Py_ssize_t cluster) noexcept nogil:
        return self.values + cluster * self.width

    cdef inline double* squares_of(self, Py_ssize_t cluster) noexcept nogil:
        return self.offsets_of(cluster) + self.table.stride

    cdef inline double* tallies_of(self, Py_ssize_t cluster) noexcept nogil:
        return self.offsets_of(cluster) + 2 * self.table.stride

    cdef inline const double* cell_weights_of(self, Py_ssize_t cluster) noexcept nogil:
        return self.tallies_of(cluster) + TALLIES

    cdef double inertia_of(self, Py_ssize_t cluster) noexcept nogil:
        cdef batch[double] total = batch[double](0)
        cdef Py_ssize_t v
        for v in range(self.table.stride // DOUBLE_LANES):
            total = total + load(self.squares_of(cluster) + v * DOUBLE_LANES)
        return reduce_add(total)

    cdef tuple views(self):
        """The tallies, offsets, squares and cell weights, with a row for each cluster.

        Without gaps, the last has no columns.
        """
        cdef Py_ssize_t size = self.table.n_features, stride = self.table.stride
        cdef Py_ssize_t end = 2 * stride + TALLIES
        rows = self.array[:self.table.n_clusters * self.width].reshape(-1, self.width)
        return (rows[:, 2 * stride:end], rows[:, :size], rows[:, stride:stride + size],
                rows[:, end:end + size])

    cdef void clear(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        memset(self.offsets_of(first), 0, 8 * self.width * count)

    cdef void merge(self, Py_ssize_t cluster) noexcept nogil:
        cdef Py_ssize_t width = self.width, shard, i
        cdef double* values = self.offsets_of(cluster)
        cdef double* more
        for shard in range(1, self.n_shards):
            more = values + shard * self.shard_size
            if more[2 * self.table.stride + TRAFFIC] > 0:
                for i in range(width):
                    values[i] += more[i]
                    more[i] = 0

    cdef inline void move_row(self, Py_ssize_t row, Py_ssize_t cluster, double sign,
                              double* sums) noexcept nogil:
        add_row(False, self.table, row, cluster, sign, sums + cluster * self.width)

    cdef void add_all(self, Py_ssize_t task, char* room) noexcept nogil:
        cdef Py_ssize_t shard = task // self.n_spans, span = task % self.n_spans, end
        cdef Py_ssize_t start = shard_start(shard, self.n_shards, self.table.n_samples)
        cdef Py_ssize_t stop = shard_start(shard + 1, self.n_shards, self.table.n_samples)
        while start < stop:
            end = min(start + rows_in_cache(self.table.row_bytes), stop)
            self.add_rows(in_rows(self.table, start, end, room), start, end, span,
                          self.values + shard * self.shard_size)
            start = end

    cdef inline void add_rows(self, Table table, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t span,
                              double* sums) noexcept nogil:
        cdef Py_ssize_t low = table.n_clusters * span // self.n_spans, width = self.width, row, c
        cdef Py_ssize_t high = table.n_clusters * (span + 1) // self.n_spans
        for row in range(start, stop):
            c = table.labels[row]
            if low <= c < high:
                add_row(not self.means_only, &table, row, c, 1, sums + c * width)

    cdef Py_ssize_t add_changes(self, Py_ssize_t task) noexcept nogil:
        """Move the rows whose label is not the counted one. Returns how many came in.

        Where several spans read the same rows, the caller notes the new labels afterwards.
        """
        cdef const Table* table = self.table
        cdef Py_ssize_t shard = task // self.n_spans, span = task % self.n_spans
        cdef Py_ssize_t low = table.n_clusters * span // self.n_spans
        cdef Py_ssize_t high = table.n_clusters * (span + 1) // self.n_spans
        cdef Py_ssize_t start = shard_start(shard, self.n_shards, table.n_samples)
        cdef Py_ssize_t stop = shard_start(shard + 1, self.n_shards, table.n_samples)
        cdef double* sums = self.values + shard * self.shard_size
        cdef Py_ssize_t changed[LISTED_ROWS + FLOAT_LANES]
        cdef Py_ssize_t n_moved = 0, count, row, i
        cdef uint64_t mask
        while start < stop:
            count = 0
            while start < stop and count < LISTED_ROWS:  # both label arrays are padded with zeros
                mask = (load(table.labels + start) != load(self.counted + start)).mask()
                while mask:
                    changed[count] = row = start + lowest_bit(mask)
                    count += (low <= self.counted[row] < high) | (low <= table.labels[row] < high)
                    mask &= mask - 1
                start += FLOAT_LANES
            for i in range(min(count, FETCHED_ROWS)):
                prefetch_row(table, changed[i])
            for i in range(count):
                row = changed[i]
                prefetch_row(table, changed[min(i + FETCHED_ROWS, count - 1)])
                if low <= self.counted[row] < high:
                    self.move_row(row, self.counted[row], -1, sums)
                if low <= table.labels[row] < high:
                    self.move_row(row, table.labels[row], 1, sums)
                    n_moved += 1
                if self.n_spans == 1:
                    self.counted[row] = table.labels[row]
        return n_moved
