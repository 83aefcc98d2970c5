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
#
# Where centres lie close together and far from the shift, as when one column's scale drowns the
# rest, that leaves many close calls. They get a second look as sums of squared differences, whose
# roots are off by only (4 |z| + (n + 6) d) roundings, before the exact formula.
#
# A row with gaps fails the first look, which is left out if many rows have them. The second sums
# over its known cells. Its margin holds too, since a centre moves no farther in some of the columns
# than in all.
#
# Uses table.pxi: Table and its accessors, shift_point; screen.pxi: Screen, list_bits, ROUNDING.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t

from untaught._kernels.rows cimport pack_lanes, transpose
from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, fma, load, lowest_bit, maximum, minimum, round_up, select, sqrt,
    to_int,
)
from untaught._kernels.tile cimport (
    KNOWN_SQUARED_DIFFERENCE, PRODUCT, SCALARS, SQUARED_DIFFERENCE, VECTORS, Term, accumulate,
)

cdef enum:
    TILE_ROWS = VECTORS * FLOAT_LANES
    RUN = 128  # columns summed in one run; adding runs afterwards keeps n small for wide rows

cdef float REMOTE = 1e33  # the score of padding; less than that of a centre beyond float32's reach


cdef inline void add_terms(
    Term term, bint deep, const float* centers, const float* tile, Py_ssize_t n_features,
    batch[float]* sums,
) noexcept nogil:
    cdef batch[float] run[SCALARS * VECTORS]
    cdef Py_ssize_t first = 0, i
    if not deep:
        accumulate(term, SCALARS, VECTORS, n_features, centers, 1, SCALARS, tile, TILE_ROWS, sums)
    while deep and first < n_features:
        for i in range(SCALARS * VECTORS):
            run[i] = batch[float](0)
        accumulate(term, SCALARS, VECTORS, min(n_features - first, RUN), centers + first * SCALARS,
                   1, SCALARS, tile + first * TILE_ROWS, TILE_ROWS, run)
        for i in range(SCALARS * VECTORS):
            sums[i] = sums[i] + run[i]
        first += RUN


cdef inline void keep_two_least(batch[float]* scores, batch[float] index, batch[float]* best,
                                batch[float]* second, batch[float]* label) noexcept nogil:
    cdef int v
    for v in range(VECTORS):
        label[v] = select(scores[v] < best[v], index, label[v])
        second[v] = minimum(second[v], maximum(best[v], scores[v]))
        best[v] = minimum(best[v], scores[v])


cdef void pack_narrow(const Table* table, const char** rows, float* tile,
                      Py_ssize_t width) noexcept nogil:
    """`pack_lanes`, for narrow cells."""
    cdef batch[float] square[FLOAT_LANES]
    cdef Table own = table[0]  # a copy, which the compiler knows that no store can change
    cdef Py_ssize_t first = 0, count, i
    while first < table.n_features:
        count = min(table.n_features - first, FLOAT_LANES)
        for i in range(FLOAT_LANES):
            square[i] = shifted_narrow(&own, rows[i], first, count)
        transpose(square, tile)
        for i in range(FLOAT_LANES):
            if i < count:
                square[i].store(tile + (first + i) * width)
        first += FLOAT_LANES


cdef void pack_listed(const Table* table, const int32_t* rows, Py_ssize_t width,
                      float* tile) noexcept nogil:
    cdef const char* pointers[FLOAT_LANES]
    cdef float* out
    cdef Py_ssize_t v, i
    for v in range(width // FLOAT_LANES):
        out = tile + v * FLOAT_LANES
        for i in range(FLOAT_LANES):
            pointers[i] = row_at(table, rows[v * FLOAT_LANES + i])
        if table.kind > FLOAT32:
            pack_narrow(table, pointers, out, width)
        elif table.single:
            pack_lanes[float, float](<const float**>pointers, table.n_features, table.single_shift,
                                     table.scale, out, width)
        else:
            pack_lanes[double, float](<const double**>pointers, table.n_features, table.shift,
                                      table.scale, out, width)


cdef inline void two_nearest(
    Term term, bint deep, const Table* table, const float* centers, const float* norms,
    const float* tile, const int32_t* ahead, batch[float]* best, batch[float]* second,
    batch[float]* label,
) noexcept nogil:
    """Meanwhile the rows `ahead` are fetched, a few at a time so that memory is never idle."""
    cdef Py_ssize_t n_features = table.n_features, group, s, v, fetched = 0
    cdef Py_ssize_t n_groups = (table.n_clusters + SCALARS - 1) // SCALARS
    cdef Py_ssize_t share = TILE_ROWS // n_groups + 1 if table.row_step > 24 else 0
    cdef batch[float] sums[SCALARS * VECTORS]
    cdef batch[float] index = batch[float](0)
    cdef float norm
    for v in range(VECTORS):
        best[v] = second[v] = batch[float](REMOTE)
        label[v] = index
    for group in range(n_groups):
        for s in range(fetched, min(fetched + share, TILE_ROWS)):
            prefetch_row(table, ahead[s])
        fetched += share
        for s in range(SCALARS):
            norm = norms[group * SCALARS + s]
            if term != PRODUCT and norm < REMOTE:
                norm = 0
            for v in range(VECTORS):
                sums[s * VECTORS + v] = batch[float](norm)
        add_terms(term, deep, centers + group * SCALARS * n_features, tile, n_features, sums)
        for s in range(SCALARS):
            keep_two_least(sums + s * VECTORS, index, best, second, label)
            index = index + batch[float](1)


cdef inline void sum_squares(bint gaps, const float* tile, Py_ssize_t n_features,
                             batch[float]* norms) noexcept nogil:
    cdef batch[float] z
    cdef Py_ssize_t v, j
    for v in range(VECTORS):
        norms[v] = batch[float](0)
    for j in range(n_features):
        for v in range(VECTORS):
            z = load(tile + j * TILE_ROWS + v * FLOAT_LANES)
            z = select(z == z, z, batch[float](0)) if gaps else z
            norms[v] = fma(z, z, norms[v])


@cython.final
cdef class FloatScreen(Screen):
    cdef float* centers  # -2 c, in groups of SCALARS centres that are interleaved by column
    cdef float* norms
    cdef float largest_norm
    cdef float error  # g
    cdef float* margins
    cdef float* losses  # the most that a margin in each cluster can just have shrunk
    cdef Table singles  # float64 rows again, shifted and scaled in float32: half as much to read
    cdef Py_ssize_t n_passes

    cdef int open(self, Memory memory) except -1:
        cdef Py_ssize_t n_features = self.table.n_features, c
        cdef Py_ssize_t padded = round_up(self.table.n_clusters, SCALARS)
        self.centers = <float*>memory.take(4 * padded * n_features)
        self.norms = <float*>memory.take(4 * padded)
        self.losses = <float*>memory.take(4 * padded)
        if self.remembers:
            self.margins = <float*>memory.take(4 * round_up(self.table.n_samples, 64))
        for c in range(padded):
            self.norms[c] = REMOTE
        self.error = 1.01 * (min(n_features, RUN) + n_features // RUN + 12) * ROUNDING
        return 0

    cdef void* take_scratch(self, Memory memory, Py_ssize_t n_rows) except? NULL:
        """A tile, and a gap that keeps each core's prefetcher to its own."""
        return memory.take(4 * self.table.n_features * TILE_ROWS + 4096)

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        cdef Py_ssize_t size = 4 * self.table.n_samples * self.table.n_features
        if not self.table.single and self.table.n_features >= 6 and HUGE_PAGE <= size <= n_bytes:
            self.singles = self.table[0]
            self.singles.data = <char*>memory.take(size)
            self.singles.single_shift = <float*>memory.take(4 * self.table.stride)
            self.singles.kind, self.singles.single, self.singles.scale = FLOAT32, True, 1
            self.singles.row_step = self.singles.row_bytes = self.table.row_bytes // 2
        return 0

    cdef void fill_singles(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef Table table = self.table[0]
        cdef Py_ssize_t row
        for row in range(start, stop):
            shift_point(&table, FLOAT64, row_at(&table, row), <float*>row_at(&self.singles, row))

    cdef void follow_centers(self) noexcept nogil:
        cdef const float* drift = self.table.drift
        cdef float most = 0, next_most = 0
        cdef Py_ssize_t c
        self.largest_norm = 0
        self.n_passes += 1
        for c in range(self.table.n_clusters):
            self.largest_norm = max(self.largest_norm, self.norms[c])
            next_most = max(next_most, min(most, drift[c]))
            most = max(most, drift[c])
        for c in range(self.table.n_clusters):
            self.losses[c] = drift[c] + (next_most if drift[c] == most else most)

    cdef void pack_center(self, Py_ssize_t c, void* scratch) noexcept nogil:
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
        if self.remembers:
            self.margins[row] = 0

    cdef void assign(self, const Table* table, Py_ssize_t start, Py_ssize_t stop,
                     void* scratch) noexcept nogil:
        cdef Table chunk = self.singles if self.singles.data else table[0]  # from `start` on
        chunk.data, chunk.labels = row_at(&chunk, start), table.labels + start
        if self.singles.data and self.n_passes == 1:
            self.fill_singles(start, stop)
        cdef int32_t rows[CHUNK_ROWS + 2 * TILE_ROWS]
        cdef float* tile = <float*>scratch
        cdef Py_ssize_t count = self.list_doubtful(start, stop, rows), i
        if 3 * table.n_gappy_probes < N_PROBES:
            count = self.look(PRODUCT, &chunk, start, rows, count, tile)
        if table.gaps and count and self.largest_norm < REMOTE:  # a gap may hide remoteness
            count = self.look(KNOWN_SQUARED_DIFFERENCE, &chunk, start, rows, count, tile)
        elif count > 2 and not table.gaps:
            count = self.look(SQUARED_DIFFERENCE, &chunk, start, rows, count, tile)
        for i in range(count):
            self.settle(table, start + rows[i])

    cdef Py_ssize_t look(self, Term term, const Table* chunk, Py_ssize_t start, int32_t* rows,
                         Py_ssize_t count, float* tile) noexcept nogil:
        """Label the listed rows. The close calls replace the list; returns their number."""
        cdef int32_t labels[TILE_ROWS]
        cdef float margins[TILE_ROWS]
        cdef float* kept = self.margins + start
        cdef int32_t* listed = rows
        cdef Py_ssize_t n_close = 0, i
        cdef uint64_t close
        for i in range(2 * TILE_ROWS):
            rows[count + i] = 0
        while count > 0:
            pack_listed(chunk, listed, TILE_ROWS, tile)
            close = self.judge(term, chunk, tile, listed + TILE_ROWS, labels, margins)
            for i in range(min(count, TILE_ROWS)):
                chunk.labels[listed[i]] = labels[i]
            if self.remembers:
                for i in range(min(count, TILE_ROWS)):
                    kept[listed[i]] = margins[i]
            while close and lowest_bit(close) < count:
                rows[n_close] = listed[lowest_bit(close)]
                n_close += 1
                close &= close - 1
            listed += TILE_ROWS
            count -= TILE_ROWS
        return n_close

    cdef Py_ssize_t list_doubtful(self, Py_ssize_t start, Py_ssize_t stop,
                                  int32_t* doubtful) noexcept nogil:
        """Shrink the margins, and list the rows that have none left."""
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
        return count

    cdef uint64_t judge(self, Term term, const Table* table, float* tile, const int32_t* ahead,
                        int32_t* labels, float* margins) noexcept nogil:
        """Find each row's likeliest label and least margin. Returns a mask of the close calls."""
        cdef batch[float] best[VECTORS]
        cdef batch[float] second[VECTORS]
        cdef batch[float] label[VECTORS]
        cdef batch[float] norms[VECTORS]
        cdef batch[float] margin
        cdef const float* centers = self.centers
        cdef uint64_t close = 0
        cdef Py_ssize_t v, j
        if term == KNOWN_SQUARED_DIFFERENCE:
            sum_squares(True, tile, table.n_features, norms)
        else:
            sum_squares(False, tile, table.n_features, norms)
        if term != PRODUCT:
            for j in range(table.n_features * TILE_ROWS):
                tile[j] *= -2  # as the centres are
        if term == KNOWN_SQUARED_DIFFERENCE:
            two_nearest(KNOWN_SQUARED_DIFFERENCE, True, table, centers, self.norms, tile, ahead,
                        best, second, label)
        elif term == SQUARED_DIFFERENCE:
            two_nearest(SQUARED_DIFFERENCE, True, table, centers, self.norms, tile, ahead, best,
                        second, label)
        elif table.n_features > RUN:
            two_nearest(PRODUCT, True, table, centers, self.norms, tile, ahead, best, second, label)
        else:
            two_nearest(PRODUCT, False, table, centers, self.norms, tile, ahead, best, second,
                        label)
        for v in range(VECTORS):
            if term == PRODUCT:
                margin = self.product_margin(best[v], second[v], norms[v])
            else:
                margin = self.difference_margin(best[v], second[v], norms[v])
            margin = select(norms[v] + absolute(best[v]) < batch[float](TRUSTED), margin,
                            batch[float](0))
            margin.store(margins + v * FLOAT_LANES)
            to_int(label[v]).store(labels + v * FLOAT_LANES)
            close |= (margin <= batch[float](0)).mask() << (v * FLOAT_LANES)
        return close

    cdef inline batch[float] product_margin(self, batch[float] best, batch[float] second,
                                            batch[float] norm) noexcept nogil:
        cdef batch[float] zero = batch[float](0)
        cdef batch[float] near = maximum(best + norm, zero), far = maximum(second + norm, zero)
        far = maximum(far - self.error_in(far, norm), zero)
        return sqrt(far) - sqrt(near + self.error_in(near, norm))

    cdef inline batch[float] difference_margin(self, batch[float] best, batch[float] second,
                                               batch[float] norm) noexcept nogil:
        cdef batch[float] near = sqrt(best) * batch[float](0.5 + 0.5 * self.error)
        cdef batch[float] far = sqrt(second) * batch[float](0.5 - 0.5 * self.error)
        return far - near - fma(sqrt(norm), batch[float](10 * ROUNDING), batch[float](1e-15))

    cdef inline batch[float] error_in(self, batch[float] square, batch[float] norm) noexcept nogil:
        cdef batch[float] reach = batch[float](2) * (norm + square)
        cdef batch[float] center_norm = minimum(batch[float](self.largest_norm), reach)
        return fma(batch[float](2 * self.error), norm + center_norm, batch[float](1e-30))
