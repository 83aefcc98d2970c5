# The box screen, for very few columns. The rows of a chunk are sorted along a Z-order curve, so
# that each run of BOX_ROWS fills a small box. A centre can be nearest to a row of the box only if
# its distance to the box is at most the least distance from any centre to the box's far corner.
# The few such centres go through the register tile, as squared differences in float32.
#
# Shifting moves a point by at most 2 roundings of its length, and |c| <= |z| + d, so each of these
# distances is off by at most (4 |z| + (n_features + 6) d) roundings.
#
# Uses table.pxi: Table and its accessors; screen.pxi: Screen, list_bits, ROUNDING;
# float_screen.pxi: TILE_ROWS, pack_listed, keep_two_least.
cimport cython
from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from untaught._kernels.simd cimport (
    FLOAT_LANES, all_lanes, batch, fma, load, lowest_bit, maximum, minimum, reduce_max, reduce_min,
    round_up, sqrt, to_int,
)
from untaught._kernels.tile cimport VECTORS, add_squared_differences

cdef enum:
    BOX_ROWS = 64
    SORTED_ROWS = 32768  # the most in a chunk, whose order then fits 16 bits
    DIGIT = 10  # bits in a column's part of a key, and in one pass of the radix sort
    KEY_RADII = 5  # keys tell rows apart within this many times the data's radius


cdef struct Sorted:  # a chunk
    uint16_t* order
    float* tiles  # [box][column][row]
    float* boxes  # [box][lowest of each column, highest of each column, the longest |z|]


cdef struct Sorter:  # one thread's scratch
    Sorted rows  # unless all are kept
    uint32_t* keys  # keys and room to sort them, and later the candidates


cdef void sort_by_key(uint32_t* keys, Py_ssize_t count, int n_bits, uint16_t* order,
                      uint16_t* spare) noexcept nogil:
    cdef int32_t starts[1 << DIGIT]
    cdef int n_passes = (n_bits + DIGIT - 1) // DIGIT, digit, done
    cdef Py_ssize_t i
    cdef int32_t total
    if n_passes % 2:
        order, spare = spare, order
    for i in range(count):
        order[i] = i
    for done in range(n_passes):
        memset(starts, 0, sizeof(starts))
        for i in range(count):
            starts[keys[i] >> (done * DIGIT) & ((1 << DIGIT) - 1)] += 1
        total = 0
        for digit in range(1 << DIGIT):
            starts[digit], total = total, total + starts[digit]
        for i in range(count):
            digit = keys[order[i]] >> (done * DIGIT) & ((1 << DIGIT) - 1)
            spare[starts[digit]] = order[i]
            starts[digit] += 1
        order, spare = spare, order


@cython.final
cdef class BoxScreen(Screen):
    cdef Py_ssize_t padded, box_size, n_passes
    cdef float* centers  # [column][centre]
    cdef int n_bits  # of a key, for each column
    cdef uint32_t spread[1 << DIGIT]  # those bits, n_features apart
    cdef Sorted kept  # all the rows, if memory allows; otherwise each pass sorts again

    cdef Py_ssize_t most_rows(self) noexcept:
        return min(2 ** 27 // self.table.n_clusters, SORTED_ROWS)  # even if no box helps

    cdef int open(self, Memory memory) except -1:
        cdef Py_ssize_t n_features = self.table.n_features, i, bit
        self.padded = round_up(self.table.n_clusters, FLOAT_LANES)
        self.box_size = 2 * n_features + 1
        self.centers = <float*>memory.take(4 * self.padded * n_features)
        for i in range(self.padded * n_features):
            self.centers[i] = 1e17
        self.n_bits = min(3 * DIGIT // n_features, DIGIT)
        for i in range(1 << self.n_bits):
            for bit in range(self.n_bits):
                self.spread[i] |= (i >> bit & 1) << (bit * n_features)
        return 0

    cdef void* take_scratch(self, Memory memory, Py_ssize_t n_rows) except? NULL:
        cdef Sorter* sorter = <Sorter*>memory.take(sizeof(Sorter))
        n_rows = min(n_rows, SORTED_ROWS)
        sorter.rows = self.room_for(memory, n_rows)
        sorter.keys = <uint32_t*>memory.take(8 * max(n_rows, self.padded) + 4096)
        return sorter

    cdef Sorted room_for(self, Memory memory, Py_ssize_t n_rows) except *:
        n_rows = round_up(n_rows, BOX_ROWS)
        return Sorted(<uint16_t*>memory.take(2 * n_rows),
                      <float*>memory.take(4 * n_rows * self.table.n_features),
                      <float*>memory.take(4 * n_rows // BOX_ROWS * self.box_size))

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        if self.table.n_samples * (4 * self.table.n_features + 4) <= n_bytes:
            self.kept = self.room_for(memory, self.table.n_samples)
        return 0

    cdef void follow_centers(self) noexcept nogil:
        cdef const Table* table = self.table
        cdef double z
        cdef Py_ssize_t c, j
        self.n_passes += 1
        for c in range(table.n_clusters):
            for j in range(table.n_features):  # clamping keeps a remote centre's square finite
                z = (center_at(table, c)[j] - table.shift[j]) * table.scale
                self.centers[j * self.padded + c] = max(-1e17, min(z, 1e17))

    cdef void assign(self, const Table* table, Py_ssize_t start, Py_ssize_t stop,
                     void* scratch) noexcept nogil:
        cdef Py_ssize_t n_features = self.table.n_features, box, first
        cdef uint32_t* keys = (<Sorter*>scratch).keys
        cdef Sorted rows = (<Sorter*>scratch).rows
        if self.kept.order:
            rows.order, rows.tiles = self.kept.order + start, self.kept.tiles + start * n_features
            rows.boxes = self.kept.boxes + start // BOX_ROWS * self.box_size
        if self.n_passes == 1 or not self.kept.order:
            self.sort(table, start, stop - start, rows, keys)
        for box in range((stop - start + BOX_ROWS - 1) // BOX_ROWS):
            first = box * BOX_ROWS
            self.assign_box(table, start, rows.order + first, rows.tiles + first * n_features,
                            rows.boxes + box * self.box_size, <int32_t*>keys)

    cdef void sort(self, const Table* table, Py_ssize_t start, Py_ssize_t count, Sorted rows,
                   uint32_t* keys) noexcept nogil:
        cdef Table chunk = table[0]
        cdef Py_ssize_t n_features = chunk.n_features, box, i, j
        cdef double half = 0.5 * (1 << self.n_bits), level
        cdef double per_unit = chunk.scale * half / (KEY_RADII * max(chunk.radius, 1e-30))
        cdef int32_t members[BOX_ROWS]
        cdef uint32_t key
        chunk.data = row_at(&chunk, start)
        for i in range(count):
            key = 0
            for j in range(min(n_features, 3 * DIGIT)):
                level = (cell(&chunk, i, j) - chunk.shift[j]) * per_unit + half
                level = level if level > 0 else 0  # NaN too
                key |= self.spread[<int>(level if level < 2 * half - 1 else 2 * half - 1)] << j
            keys[i] = key
        sort_by_key(keys, count, self.n_bits * n_features, rows.order, <uint16_t*>(keys + count))
        for i in range(count, round_up(count, BOX_ROWS)):
            rows.order[i] = rows.order[count - 1]
        for box in range((count + BOX_ROWS - 1) // BOX_ROWS):
            for i in range(BOX_ROWS):
                members[i] = rows.order[box * BOX_ROWS + i]
            pack_listed(&chunk, members, BOX_ROWS, rows.tiles + box * BOX_ROWS * n_features)
            self.enclose(rows.tiles + box * BOX_ROWS * n_features, rows.boxes + box * self.box_size)

    cdef void enclose(self, const float* tile, float* box) noexcept nogil:
        cdef Py_ssize_t n_features = self.table.n_features, j, v
        cdef batch[float] z, low, high
        cdef float longest = 0
        for j in range(n_features):
            low = high = load(tile + j * BOX_ROWS)
            for v in range(BOX_ROWS // FLOAT_LANES):
                z = load(tile + j * BOX_ROWS + v * FLOAT_LANES)
                low, high = minimum(low, z), maximum(high, z)
                if not all_lanes(z * z < batch[float](TRUSTED)):
                    longest = INFINITY
            box[j], box[n_features + j] = reduce_min(low), reduce_max(high)
            longest += max(-box[j], box[n_features + j])
        box[2 * n_features] = longest

    cdef inline Py_ssize_t list_candidates(self, const float* box, float slack,
                                           int32_t* candidates) noexcept nogil:
        """Returns 0 where float32 cannot be relied on."""
        cdef Py_ssize_t n_features = self.table.n_features, count = 0, v, j
        cdef float* nears = <float*>candidates + self.padded + 8
        cdef batch[float] below, above, gap, near, far, least = batch[float](INFINITY)
        for v in range(self.padded // FLOAT_LANES):
            near = far = batch[float](0)
            for j in range(n_features):
                gap = load(self.centers + j * self.padded + v * FLOAT_LANES)
                below, above = batch[float](box[j]) - gap, gap - batch[float](box[n_features + j])
                gap = maximum(maximum(below, above), batch[float](0))
                near = fma(gap, gap, near)
                gap = minimum(below, above)
                far = fma(gap, gap, far)
            near.store(nears + v * FLOAT_LANES)
            least = minimum(least, far)
        cdef float reach = sqrtf(reduce_min(least)) * self.widening() + slack
        if not reach * reach < TRUSTED:
            return 0
        for v in range(self.padded // FLOAT_LANES):
            near = load(nears + v * FLOAT_LANES)
            count += list_bits((near <= batch[float](reach * reach)).mask(), FLOAT_LANES,
                               v * FLOAT_LANES, candidates + count)
        return count

    cdef inline float widening(self) noexcept nogil:
        return 1 + 2 * (self.table.n_features + 10) * ROUNDING

    cdef void assign_box(self, const Table* table, Py_ssize_t start, const uint16_t* order,
                         const float* tile, const float* box, int32_t* candidates) noexcept nogil:
        cdef float slack = <float>(10 * ROUNDING) * box[self.box_size - 1] + <float>1e-15
        cdef Py_ssize_t count = self.list_candidates(box, slack, candidates), part, i
        cdef int32_t* labels = table.labels + start
        cdef int32_t found[BOX_ROWS]
        cdef uint64_t close = 0
        if count == 0:
            for i in range(BOX_ROWS):
                self.settle(table, start + order[i])
            return
        for part in range(BOX_ROWS // TILE_ROWS):
            close |= self.judge(tile + part * TILE_ROWS, candidates, count, slack,
                                found + part * TILE_ROWS) << (part * TILE_ROWS)
        for i in range(BOX_ROWS):
            labels[order[i]] = found[i]
        while close:
            self.settle_among(table, start + order[lowest_bit(close)], candidates, count)
            close &= close - 1

    cdef inline uint64_t judge(self, const float* tile, const int32_t* candidates, Py_ssize_t count,
                               float slack, int32_t* labels) noexcept nogil:
        """Find each row's likeliest label. Returns a mask of the close calls."""
        cdef batch[float] squares[VECTORS]
        cdef batch[float] best[VECTORS]
        cdef batch[float] second[VECTORS]
        cdef batch[float] label[VECTORS]
        cdef batch[float] reach
        cdef uint64_t close = 0
        cdef Py_ssize_t i, v
        for v in range(VECTORS):
            best[v] = second[v] = batch[float](INFINITY)
            label[v] = batch[float](0)
        for i in range(count):
            for v in range(VECTORS):
                squares[v] = batch[float](0)
            add_squared_differences(1, VECTORS, self.table.n_features, self.centers + candidates[i],
                                    0, self.padded, tile, BOX_ROWS, squares)
            keep_two_least(squares, batch[float](candidates[i]), best, second, label)
        for v in range(VECTORS):
            reach = fma(sqrt(best[v]), batch[float](self.widening()), batch[float](slack))
            close |= (second[v] <= reach * reach).mask() << (v * FLOAT_LANES)
            to_int(label[v]).store(labels + v * FLOAT_LANES)
        return close
