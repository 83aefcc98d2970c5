# The float32 screen, for few columns or few centres. With z and c shifted and scaled,
#
#     D = |z|² + (|c|² - 2 z.c)
#
# comes from the register tile, rows across the lanes. A sum of n terms is off by at most n
# roundings of its terms' size, so with g = (n + 12) roundings, which covers shifting too,
#
#     |D - d²| <= g (|z| + |c|)² <= 2 g (|z|² + |c|²),   and   |c|² <= 2 |z|² + 2 d².
#
# The least and second least D then bound the row's margin: how much nearer its centre is than any
# other. A positive margin decides the label, and keeps deciding it until the centres' movements
# have used it up (Hamerly 2010).
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from untaught._kernels.rows cimport load_shifted, pack_lanes
from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, batch_bool, fma, load, lowest_bit, maximum, minimum, round_up, select, sqrt,
    store_first, to_int,
)
from untaught._kernels.tile cimport SCALARS, VECTORS, multiply_add

cdef enum:
    TILE_ROWS = VECTORS * FLOAT_LANES
    RUN = 128  # columns summed in one run; adding runs afterwards keeps n small for wide rows

cdef float REMOTE = 1e33  # stands for |c|² of padding, and of a centre beyond float32's reach


cdef inline void add_products(
    bint deep, const float* centers, const float* tile, Py_ssize_t n_features, batch[float]* sums,
) noexcept nogil:
    cdef batch[float] run[SCALARS * VECTORS]
    cdef Py_ssize_t first = 0, i
    if not deep:
        multiply_add(SCALARS, VECTORS, n_features, centers, 1, SCALARS, tile, TILE_ROWS, sums)
    while deep and first < n_features:
        for i in range(SCALARS * VECTORS):
            run[i] = batch[float](0)
        multiply_add(SCALARS, VECTORS, min(n_features - first, RUN), centers + first * SCALARS, 1,
                     SCALARS, tile + first * TILE_ROWS, TILE_ROWS, run)
        for i in range(SCALARS * VECTORS):
            sums[i] = sums[i] + run[i]
        first += RUN


cdef inline void two_nearest(
    bint deep, const Table* table, const float* centers, const float* norms, const float* tile,
    const int32_t* ahead, batch[float]* best, batch[float]* second, batch[float]* label,
) noexcept nogil:
    """Meanwhile the rows `ahead` are fetched, a few at a time so that memory is never idle."""
    cdef Py_ssize_t n_features = table.n_features, group, s, v, fetched = 0
    cdef Py_ssize_t n_groups = (table.n_clusters + SCALARS - 1) // SCALARS
    cdef Py_ssize_t share = TILE_ROWS // n_groups + 1 if table.row_bytes > 16 else 0
    cdef batch[float] sums[SCALARS * VECTORS]
    cdef batch[float] score, index = batch[float](0)
    for v in range(VECTORS):
        best[v] = second[v] = batch[float](REMOTE)
        label[v] = index
    for group in range(n_groups):
        for s in range(fetched, min(fetched + share, TILE_ROWS)):
            prefetch_row(table, ahead[s])
        fetched += share
        for s in range(SCALARS):
            for v in range(VECTORS):
                sums[s * VECTORS + v] = batch[float](norms[group * SCALARS + s])
        add_products(deep, centers + group * SCALARS * n_features, tile, n_features, sums)
        for s in range(SCALARS):
            for v in range(VECTORS):
                score = sums[s * VECTORS + v]
                label[v] = select(score < best[v], index, label[v])
                second[v] = minimum(second[v], maximum(best[v], score))
                best[v] = minimum(best[v], score)
            index = index + batch[float](1)


@cython.final
cdef class FloatScreen(Screen):
    cdef float* centers  # -2 c, in groups of SCALARS centres that are interleaved by column
    cdef float* norms
    cdef float largest_norm, error
    cdef float* margins
    cdef float* losses  # the most that a margin in each cluster can just have shrunk
    cdef float* tiles  # one for each thread
    cdef Table narrow  # float64 rows again, shifted and scaled in float32: half as much to read
    cdef Py_ssize_t n_passes

    cdef int open(self, Memory memory, int n_threads) except -1:
        cdef Py_ssize_t n_features = self.table.n_features, c
        cdef Py_ssize_t padded = round_up(self.table.n_clusters, SCALARS)
        self.centers = <float*>memory.take(4 * padded * n_features)
        self.norms = <float*>memory.take(4 * padded)
        self.losses = <float*>memory.take(4 * padded)
        self.tiles = <float*>memory.take(4 * n_threads * n_features * TILE_ROWS)
        if self.remembers:
            self.margins = <float*>memory.take(4 * round_up(self.table.n_samples, 64))
        for c in range(padded):
            self.norms[c] = REMOTE
        self.error = 2.02 * (min(n_features, RUN) + n_features // RUN + 12) * ROUNDING
        return 0

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        cdef Py_ssize_t size = 4 * self.table.n_samples * self.table.n_features
        if not self.table.single and self.table.n_features >= 6 and 2 * HUGE_PAGE <= size <= n_bytes:
            self.narrow = self.table[0]
            self.narrow.data = <char*>memory.take(size)
            self.narrow.single_shift = <float*>memory.take(4 * self.table.stride)
            self.narrow.single, self.narrow.scale = True, 1
            self.narrow.row_bytes //= 2
        return 0

    cdef void fill_narrow(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Table table = self.table[0]
        cdef batch[float] shifted[1]
        cdef float* out
        cdef Py_ssize_t row, j, count
        for row in range(start, stop):
            out, j = <float*>row_at(&self.narrow, row), 0
            while j < table.n_features:
                count = min(table.n_features - j, FLOAT_LANES)
                load_shifted[double, float](<const double*>row_at(&table, row) + j, table.shift + j,
                                            table.scale, count, out, shifted)
                store_first(out + j, count, shifted[0])
                j += FLOAT_LANES

    cdef void follow_centers(self) noexcept nogil:
        cdef const float* drift = self.table.drift
        cdef float most = 0, next_most = 0
        cdef Py_ssize_t c
        self.largest_norm = 0
        self.n_passes += 1
        for c in range(self.table.n_clusters):
            if drift[c] > 0:
                self.pack_center(c)
            self.largest_norm = max(self.largest_norm, self.norms[c])
            next_most = max(next_most, min(most, drift[c]))
            most = max(most, drift[c])
        for c in range(self.table.n_clusters):
            self.losses[c] = drift[c] + (next_most if drift[c] == most else most)

    cdef void pack_center(self, Py_ssize_t c) noexcept nogil:
        cdef const Table* table = self.table
        cdef const double* center = center_at(table, c)
        cdef float* out = self.centers + (c - c % SCALARS) * table.n_features + c % SCALARS
        cdef double norm = distance_between(table, center, table.shift)
        cdef bint in_reach = norm < 10.0 * REMOTE
        cdef Py_ssize_t j
        self.norms[c] = norm if in_reach else REMOTE
        for j in range(table.n_features):
            out[j * SCALARS] = -2 * table.scale * (center[j] - table.shift[j]) if in_reach else 0

    cdef void forget(self, Py_ssize_t row) noexcept nogil:
        self.margins[row] = 0

    cdef Py_ssize_t assign(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil:
        cdef Table chunk = self.narrow if self.narrow.data else self.table[0]  # from `start` on
        chunk.data, chunk.labels = row_at(&chunk, start), self.table.labels + start
        if self.narrow.data and self.n_passes == 1:
            self.fill_narrow(start, stop)
        cdef int32_t doubtful[CHUNK_ROWS + 2 * TILE_ROWS]
        cdef int32_t labels[TILE_ROWS]
        cdef float margins[TILE_ROWS]
        cdef float* tile = self.tiles + thread * chunk.n_features * TILE_ROWS
        cdef float* kept = self.margins + start
        cdef Py_ssize_t count = self.list_doubtful(start, stop, doubtful), n_exact = 0, i
        cdef int32_t* rows = doubtful
        cdef uint64_t close
        while count > 0:
            self.pack(&chunk, rows, tile)
            close = self.judge(&chunk, tile, rows + TILE_ROWS, labels, margins)
            for i in range(min(count, TILE_ROWS)):
                chunk.labels[rows[i]] = labels[i]
            if self.remembers:
                for i in range(min(count, TILE_ROWS)):
                    kept[rows[i]] = margins[i]
            while close and lowest_bit(close) < count:
                self.settle(start + rows[lowest_bit(close)])
                n_exact += chunk.n_clusters
                close &= close - 1
            rows += TILE_ROWS
            count -= TILE_ROWS
        return n_exact

    cdef Py_ssize_t list_doubtful(self, Py_ssize_t start, Py_ssize_t stop,
                                  int32_t* doubtful) noexcept nogil:
        """Shrink the margins, and list the rows that have none left, then two tiles of padding."""
        cdef const int32_t* labels = self.table.labels + start
        cdef float* margins = self.margins + start
        cdef const float* losses = self.losses
        cdef float lost[FLOAT_LANES]
        cdef batch[float] margin, rounded_down = batch[float](1 - 4 * ROUNDING)
        cdef Py_ssize_t count = 0, v, i
        if self.remembers:
            for v in range((stop - start + FLOAT_LANES - 1) // FLOAT_LANES):  # both are padded
                for i in range(FLOAT_LANES):
                    lost[i] = losses[labels[v * FLOAT_LANES + i]]
                margin = load(margins + v * FLOAT_LANES) * rounded_down - load(&lost[0])
                margin.store(margins + v * FLOAT_LANES)
            for v in range((stop - start + FLOAT_LANES - 1) // FLOAT_LANES):
                count += list_bits((~(load(margins + v * FLOAT_LANES) > batch[float](0))).mask(),
                                   FLOAT_LANES, v * FLOAT_LANES, doubtful + count)
            while count and doubtful[count - 1] >= stop - start:
                count -= 1
        else:
            count = stop - start
            for i in range(count):
                doubtful[i] = i
        for i in range(2 * TILE_ROWS):
            doubtful[count + i] = 0
        return count

    cdef void pack(self, const Table* table, const int32_t* rows, float* tile) noexcept nogil:
        cdef const char* pointers[FLOAT_LANES]
        cdef float* out
        cdef Py_ssize_t v, i
        for v in range(VECTORS):
            out = tile + v * FLOAT_LANES
            for i in range(FLOAT_LANES):
                pointers[i] = row_at(table, rows[v * FLOAT_LANES + i])
            if table.single:
                pack_lanes[float, float](<const float**>pointers, table.n_features,
                                         table.single_shift, table.scale, out, TILE_ROWS)
            else:
                pack_lanes[double, float](<const double**>pointers, table.n_features,
                                          table.shift, table.scale, out, TILE_ROWS)

    cdef uint64_t judge(self, const Table* table, const float* tile, const int32_t* ahead,
                        int32_t* labels, float* margins) noexcept nogil:
        """Find each row's likeliest label and least margin. Returns a mask of the close calls."""
        cdef Py_ssize_t n_features = table.n_features, v, j
        cdef uint64_t close = 0
        cdef batch[float] best[VECTORS]
        cdef batch[float] second[VECTORS]
        cdef batch[float] label[VECTORS]
        cdef batch[float] norms[VECTORS]
        cdef batch[float] z, near, far, zero = batch[float](0)
        cdef batch_bool[float] trusted
        if n_features > RUN:
            two_nearest(True, table, self.centers, self.norms, tile, ahead, best, second, label)
        else:
            two_nearest(False, table, self.centers, self.norms, tile, ahead, best, second, label)
        for v in range(VECTORS):
            norms[v] = zero
        for j in range(n_features):
            for v in range(VECTORS):
                z = load(tile + j * TILE_ROWS + v * FLOAT_LANES)
                norms[v] = fma(z, z, norms[v])
        for v in range(VECTORS):
            near = maximum(best[v] + norms[v], zero)
            far = maximum(second[v] + norms[v], zero)
            trusted = norms[v] + near < batch[float](TRUSTED)
            near = sqrt(near + self.error_in(near, norms[v]))
            far = sqrt(maximum(far - self.error_in(far, norms[v]), zero))
            z = select(trusted, far - near, zero)
            z.store(margins + v * FLOAT_LANES)
            to_int(label[v]).store(labels + v * FLOAT_LANES)
            close |= (z <= zero).mask() << (v * FLOAT_LANES)
        return close

    cdef inline batch[float] error_in(self, batch[float] square, batch[float] norm) noexcept nogil:
        cdef batch[float] reach = batch[float](2) * (norm + square)
        cdef batch[float] center_norm = minimum(batch[float](self.largest_norm), reach)
        return fma(batch[float](self.error), norm + center_norm, batch[float](1e-30))
