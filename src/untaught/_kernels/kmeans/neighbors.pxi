# A local E step, for many centres: a row tries only the NEIGHBORS centres nearest to its own. That
# is not the nearest centre of every row, so a run ends with a step that is not local. float32 only
# proposes a move: the exact formula decides, so rounding cannot make the inertia rise.
#
# A row draws its own centre towards itself, which in small clusters of many columns is enough to
# hold it there. So the first steps use Hartigan's rule, which discounts that: for a row of weight
# w, d² counts W / (W - w) times in its own cluster of weight W, and W / (W + w) times in another.
#
# The rows are sorted by label. A cluster's neighbours lie across the lanes, shifted and scaled in
# float32, and its rows go past them.
#
# Uses table.pxi: Memory, Table and its accessors, shift_point, exact_distance;
# float_screen.pxi: TILE_ROWS; byte_screen.pxi: WORD, which is 64, and word_minimum.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp.algorithm cimport nth_element

from untaught._kernels.measure cimport measure_strip
from untaught._kernels.rows cimport pack_lanes, pack_rows
from untaught._kernels.simd cimport (
    FLOAT_LANES, batch, load, lowest_bit, maximum, minimum, reduce_max, reduce_min, round_up,
)
from untaught._kernels.tile cimport SCALARS, SQUARED_DIFFERENCE

cdef enum:
    NEIGHBORS = WORD
    VISITORS = 16  # centres whose neighbours are sought together


cdef struct Visit:  # one thread's scratch
    float* tile  # [column][neighbour]
    float* visitors  # [visitor][column]
    float* squares  # [visitor][neighbour], or [visitor][centre] while neighbours are sought
    uint64_t* keys  # the bits of a centre's d², and then its index


cdef void measure_neighbors(const float* tile, const float* visitors, Py_ssize_t count,
                            Py_ssize_t n_features, float* out, Py_ssize_t out_step) noexcept nogil:
    cdef Py_ssize_t strip
    for strip in range(NEIGHBORS // TILE_ROWS):
        measure_strip(SQUARED_DIFFERENCE, False, tile + strip * TILE_ROWS, NEIGHBORS, visitors,
                      count, n_features, out + strip * TILE_ROWS, out_step)


@cython.final
cdef class Neighbors:
    cdef Table* table
    cdef Py_ssize_t padded
    cdef float* points  # the centres, [centre][column]
    cdef float* tiles  # the same, [tile][column][centre]
    cdef float* zeros
    cdef float* weights  # the clusters', as shares of `unit`, for Hartigan's rule
    cdef double unit  # 0 without that rule
    cdef int32_t* lists  # [centre][neighbour]
    cdef Py_ssize_t* edges  # cluster c has the places in `order` from edges[c] up to the next edge
    cdef Py_ssize_t* order
    cdef Visit* visits

    cdef int open(self, Memory memory, Table* table, int n_threads) except -1:
        """The table is stored by rows, has no gaps, and has at least NEIGHBORS centres."""
        cdef Py_ssize_t n_features = table.n_features, thread
        self.table, self.padded = table, round_up(table.n_clusters, NEIGHBORS)
        self.points = <float*>memory.take(4 * table.n_clusters * n_features)
        self.tiles = <float*>memory.take(4 * self.padded * n_features)
        self.zeros = <float*>memory.take(4 * n_features)
        self.weights = <float*>memory.take(4 * table.n_clusters)
        self.lists = <int32_t*>memory.take(4 * table.n_clusters * NEIGHBORS)
        self.edges = <Py_ssize_t*>memory.take(8 * (table.n_clusters + 1))
        self.order = <Py_ssize_t*>memory.take(8 * (table.n_samples + VISITORS))
        self.visits = <Visit*>memory.take(n_threads * sizeof(Visit))
        for thread in range(n_threads):
            self.visits[thread] = Visit(<float*>memory.take(4 * NEIGHBORS * n_features),
                                        <float*>memory.take(4 * VISITORS * n_features),
                                        <float*>memory.take(4 * VISITORS * self.padded),
                                        <uint64_t*>memory.take(8 * self.padded))
        return 0

    cdef inline float* point(self, Py_ssize_t c) noexcept nogil:
        return self.points + c * self.table.n_features

    cdef void follow_center(self, Py_ssize_t c, double weight) noexcept nogil:
        self.weights[c] = weight / self.unit if self.unit else 1
        shift_point(self.table, FLOAT64, <const char*>center_at(self.table, c), self.point(c))

    cdef void pack_tile(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t n_features = self.table.n_features
        pack_rows[float, float](self.point(first), min(self.table.n_clusters - first, NEIGHBORS),
                                n_features, self.zeros, 1, self.tiles + first * n_features,
                                NEIGHBORS)

    cdef void find_lists(self, Py_ssize_t first, int thread) noexcept nogil:
        """List the neighbours of VISITORS centres, once all the tiles are packed."""
        cdef Py_ssize_t count = min(self.table.n_clusters - first, VISITORS), c, i
        cdef Py_ssize_t n_features = self.table.n_features
        cdef Visit visit = self.visits[thread]
        for i in range(self.padded // NEIGHBORS):
            c = i * NEIGHBORS
            measure_neighbors(self.tiles + c * n_features, self.point(first), count, n_features,
                              visit.squares + c, self.padded)
        for i in range(count):
            self.keep_least(visit.squares + i * self.padded, visit.keys,
                            self.lists + (first + i) * NEIGHBORS)

    cdef void keep_least(self, const float* squares, uint64_t* keys, int32_t* out) noexcept nogil:
        """Each lane of the tiles has a least value, and the largest of those is a bound."""
        cdef Py_ssize_t n_clusters = self.table.n_clusters, count = 0, tile, v, c
        cdef batch[float] least, most = batch[float](0)
        cdef int32_t bits = 0
        for v in range(NEIGHBORS // FLOAT_LANES):
            least = batch[float](INFINITY)
            for tile in range(n_clusters // NEIGHBORS):
                least = minimum(least, load(squares + tile * NEIGHBORS + v * FLOAT_LANES))
            most = maximum(most, least)
        cdef float bound = reduce_max(most)
        for c in range(n_clusters):
            memcpy(&bits, squares + c, 4)
            keys[count] = <uint64_t>bits << 32 | <uint64_t>c
            count += not squares[c] > bound
        nth_element(keys, keys + min(count, NEIGHBORS), keys + count)
        for c in range(NEIGHBORS):
            out[c] = <int32_t>keys[c] if c < count else 0  # too few only beside NaN

    cdef void sort_rows(self) noexcept nogil:
        cdef const int32_t* labels = self.table.labels
        cdef Py_ssize_t row, c
        memset(self.edges, 0, 8 * (self.table.n_clusters + 1))
        for row in range(self.table.n_samples):
            self.edges[labels[row]] += 1
        for c in range(self.table.n_clusters):
            self.edges[c + 1] += self.edges[c]
        for row in reversed(range(self.table.n_samples)):
            self.edges[labels[row]] -= 1
            self.order[self.edges[labels[row]]] = row

    cdef void assign(self, Py_ssize_t c, int thread) noexcept nogil:
        """Give each row of a cluster the nearest of its neighbours."""
        cdef const Table* table = self.table
        cdef const int32_t* neighbors = self.lists + c * NEIGHBORS
        cdef const float* sources[NEIGHBORS]
        cdef float weights[NEIGHBORS]
        cdef Visit visit = self.visits[thread]
        cdef Py_ssize_t n_features = table.n_features, place = self.edges[c], count, i
        for i in range(NEIGHBORS):
            sources[i], weights[i] = self.point(neighbors[i]), self.weights[neighbors[i]]
        for i in range(NEIGHBORS // FLOAT_LANES):
            pack_lanes[float, float](sources + i * FLOAT_LANES, n_features, self.zeros, 1,
                                     visit.tile + i * FLOAT_LANES, NEIGHBORS)
        while place < self.edges[c + 1]:
            count = min(self.edges[c + 1] - place, SCALARS)
            for i in range(count):
                shift_point(table, table.kind, row_at(table, self.order[place + i]),
                            visit.visitors + i * n_features)
            for i in range(count):
                prefetch_row(table, self.order[place + count + i])
            measure_neighbors(visit.tile, visit.visitors, count, n_features, visit.squares,
                              NEIGHBORS)
            for i in range(count):
                self.offer(self.order[place + i], neighbors, weights, visit.squares + i * NEIGHBORS)
            place += count

    cdef inline void offer(self, Py_ssize_t row, const int32_t* neighbors, const float* weights,
                           float* squares) noexcept nogil:
        cdef const Table* table = self.table
        cdef Py_ssize_t own = table.labels[row], i
        cdef float weight = weight_of(table, row) / self.unit if self.unit else 0
        cdef float rest = self.weights[own] - weight
        if not rest > 0:
            return
        for i in range(NEIGHBORS):
            squares[i] *= weights[i] / (rest if neighbors[i] == own else weights[i] + weight)
        i = least_of(squares)
        if neighbors[i] != own and (
            exact_distance(table, row, center_at(table, neighbors[i]))
            * (weights[i] / (weights[i] + weight))
            < exact_distance(table, row, center_at(table, own)) * (self.weights[own] / rest)
        ):
            table.labels[row] = neighbors[i]


cdef inline Py_ssize_t least_of(const float* squares) noexcept nogil:
    """The place of the least of NEIGHBORS values."""
    cdef batch[float] least = batch[float](reduce_min(word_minimum(squares)))
    cdef uint64_t mask = <uint64_t>1 << (NEIGHBORS - 1)
    cdef Py_ssize_t v
    for v in range(NEIGHBORS // FLOAT_LANES):
        mask |= (load(squares + v * FLOAT_LANES) == least).mask() << (v * FLOAT_LANES)
    return lowest_bit(mask)
