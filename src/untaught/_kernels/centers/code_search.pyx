"""The nearest coded rows to each query, without decoding them (Jégou, Douze and Schmid 2011):

    d²(query, row) = sum over subspaces s of table[s, codes[row, s]]

where the table holds the query's squared distance to each word. Tables are float32, with queries
across the lanes, so that one load serves a vector of them. Their sums only screen: a row that comes
within rounding of a query's farthest neighbour so far is measured in float64, and enters that
query's heap by this distance. The lowest row wins a tie.
"""
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libcpp.algorithm cimport pop_heap, push_heap, sort_heap
from libcpp.utility cimport pair

from untaught._kernels.centers.words cimport code, square_to_word
from untaught._kernels.rows cimport shard_start
from untaught._kernels.simd cimport DOUBLE_LANES, FLOAT_LANES, batch, fma, load, lowest_bit

ctypedef pair[double, double] Neighbor  # its squared distance, and its row

cdef enum:
    ROWS = 8  # whose sums are under way at once

LANES = FLOAT_LANES


cdef struct Queries:  # up to a vector of them
    Py_ssize_t count, n_features, n_subspaces, n_codes, n_neighbors
    const double* values
    const double* codebook
    const Py_ssize_t* edges
    double scale
    Neighbor* heaps
    float bounds[FLOAT_LANES]  # a row whose sum is higher cannot enter the heap


cdef void fill_table(const Queries* queries, float* table) noexcept nogil:
    """The table of one query."""
    cdef Py_ssize_t s, c, first
    for c in range(queries.n_codes):
        for s in range(queries.n_subspaces):
            first = queries.edges[s]
            table[s * queries.n_codes + c] = <float>square_to_word(
                queries.values + first, queries.codebook + c * queries.n_features + first,
                queries.edges[s + 1] - first, queries.scale)


cdef void fill_tables(const Queries* queries, double* tile, float* table) noexcept nogil:
    """The tables of a vector of queries. The last query is repeated."""
    cdef batch[double] sums[2]
    cdef batch[double] gap, scale = batch[double](queries.scale)
    cdef double squares[FLOAT_LANES]
    cdef Py_ssize_t n_features = queries.n_features, s, c, j, i
    for i in range(FLOAT_LANES):
        for j in range(n_features):
            tile[j * FLOAT_LANES + i] = queries.values[min(i, queries.count - 1) * n_features + j]
    for s in range(queries.n_subspaces):
        for c in range(queries.n_codes):
            sums[0] = sums[1] = batch[double](0)
            for j in range(queries.edges[s], queries.edges[s + 1]):
                for i in range(2):
                    gap = (load(tile + j * FLOAT_LANES + i * DOUBLE_LANES)
                           - batch[double](queries.codebook[c * n_features + j])) * scale
                    sums[i] = fma(gap, gap, sums[i])
            for i in range(2):
                sums[i].store(&squares[i * DOUBLE_LANES])
            for i in range(FLOAT_LANES):
                table[(s * queries.n_codes + c) * FLOAT_LANES + i] = <float>squares[i]


cdef void offer(Queries* queries, Py_ssize_t q, const code* codes, Py_ssize_t row) noexcept nogil:
    """Measure a row exactly, and keep it if it is nearer than the query's farthest neighbour."""
    cdef Neighbor* heap = queries.heaps + q * queries.n_neighbors
    cdef Neighbor* end = heap + queries.n_neighbors
    cdef double square = 0
    cdef Py_ssize_t s, first
    for s in range(queries.n_subspaces):
        first = queries.edges[s]
        square += square_to_word(queries.values + q * queries.n_features + first,
                                 queries.codebook + codes[s] * queries.n_features + first,
                                 queries.edges[s + 1] - first, queries.scale)
    if square < heap.first:
        pop_heap(heap, end)
        heap[queries.n_neighbors - 1] = Neighbor(square, <double>row)
        push_heap(heap, end)
        square = heap.first * (1 + (queries.n_subspaces + 2) / 8388608.0)
        queries.bounds[q] = <float>(square + 1e-36)


cdef inline void scan_together(int size, Queries* queries, const float* table, const code* codes,
                               Py_ssize_t row) noexcept nogil:
    """`size` rows, for a vector of queries."""
    cdef batch[float] sums[ROWS]
    cdef Py_ssize_t n_subspaces = queries.n_subspaces, s, i
    cdef uint64_t near
    codes += row * n_subspaces
    for i in range(size):
        sums[i] = batch[float](0)
    for s in range(n_subspaces):
        for i in range(size):
            sums[i] = sums[i] + load(table + <Py_ssize_t>codes[i * n_subspaces + s] * FLOAT_LANES)
        table += queries.n_codes * FLOAT_LANES
    for i in range(size):
        near = (sums[i] <= load(&queries.bounds[0])).mask()
        while near:
            offer(queries, lowest_bit(near), codes + i * n_subspaces, row + i)
            near &= near - 1


cdef inline void scan_alone(int size, Queries* queries, const float* table, const code* codes,
                            Py_ssize_t row) noexcept nogil:
    """`size` rows, for one query."""
    cdef float sums[ROWS]
    cdef Py_ssize_t n_subspaces = queries.n_subspaces, s, i
    codes += row * n_subspaces
    for i in range(size):
        sums[i] = 0
    for s in range(n_subspaces):
        for i in range(size):
            sums[i] += table[codes[i * n_subspaces + s]]
        table += queries.n_codes
    for i in range(size):
        if sums[i] <= queries.bounds[0]:
            offer(queries, 0, codes + i * n_subspaces, row + i)


cdef void search_shard(Queries queries, const code* codes, Py_ssize_t row, Py_ssize_t stop,
                       double* scratch) noexcept nogil:
    cdef float* table = <float*>(scratch + queries.n_features * FLOAT_LANES)
    cdef Py_ssize_t q, i
    for q in range(FLOAT_LANES):
        queries.bounds[q] = INFINITY if q < queries.count else -1
    for i in range(queries.count * queries.n_neighbors):
        queries.heaps[i] = Neighbor(INFINITY, -1)
    if queries.count == 1:
        fill_table(&queries, table)
        while row + ROWS <= stop:
            scan_alone(ROWS, &queries, table, codes, row)
            row += ROWS
        for i in range(row, stop):
            scan_alone(1, &queries, table, codes, i)
    else:
        fill_tables(&queries, scratch, table)
        while row + ROWS <= stop:
            scan_together(ROWS, &queries, table, codes, row)
            row += ROWS
        for i in range(row, stop):
            scan_together(1, &queries, table, codes, i)
    for q in range(queries.count):
        sort_heap(queries.heaps + q * queries.n_neighbors,
                  queries.heaps + (q + 1) * queries.n_neighbors)


def scratch_size(Py_ssize_t n_features, Py_ssize_t table_size, Py_ssize_t width):
    """In float64, for a tile of queries and the tables of `width` of them."""
    return n_features * FLOAT_LANES + (table_size * width + 1) // 2


def search(const double[:, ::1] values, const code[:, ::1] codes, const double[:, ::1] codebook,
           const Py_ssize_t[::1] edges, double scale, Py_ssize_t width, double[:, ::1] scratch,
           double[:, :, :, ::1] found):
    """found[shard, query] gets the (d² scale², row) of the shard's nearest rows, nearest first.

    The codes must be valid. Queries go `width` at a time, which is 1 or LANES. Where a shard has
    too few rows at a finite distance, (infinity, -1) makes up the number.
    """
    cdef Py_ssize_t n_shards = found.shape[0], n_queries = values.shape[0], task, shard, first
    cdef Py_ssize_t n_samples = codes.shape[0]
    cdef int n_threads = scratch.shape[0]
    cdef Queries shared
    shared.n_features, shared.n_subspaces = codebook.shape[1], codes.shape[1]
    shared.n_codes, shared.n_neighbors = codebook.shape[0], found.shape[2]
    shared.codebook, shared.edges, shared.scale = &codebook[0, 0], &edges[0], scale
    for task in prange((n_queries + width - 1) // width * n_shards, nogil=True, schedule="dynamic",
                       num_threads=n_threads):
        first, shard = task // n_shards * width, task % n_shards
        search_shard(some_of(shared, &values[first, 0], min(width, n_queries - first),
                             <Neighbor*>&found[shard, first, 0, 0]),
                     &codes[0, 0], shard_start(shard, n_shards, n_samples),
                     shard_start(shard + 1, n_shards, n_samples), &scratch[threadid(), 0])


cdef inline Queries some_of(Queries queries, const double* values, Py_ssize_t count,
                            Neighbor* heaps) noexcept nogil:
    queries.values, queries.count, queries.heaps = values, count, heaps
    return queries
