# The rows, the centres, and the one exact formula that decides which centre is nearest:
#
#     d²(x, c) = sum over j of ((x[j] - c[j]) * scale)², in float64; the lowest index wins a tie.
#
# `scale` is a power of two that brings the data's spread near 1. It rounds nothing, and keeps the
# squares in range. Centres are float64 rows, padded with zeros to `stride`, whole vectors.
#
# In a table with `gaps`, NaN is a missing cell, and the sum is over a row's other cells. In any
# other table it makes the distance NaN, which is reported.
#
# Uses no other include.
cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY, frexp, ldexp
from libc.math cimport sqrt as root
from libc.stdint cimport int8_t, int32_t, uint8_t, uint16_t, uint32_t, uintptr_t
from libc.string cimport memcpy
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from untaught._kernels.common.columns cimport turn_columns
from untaught._kernels.kmeans.narrow cimport load_halves, load_signed, load_unsigned
from untaught._kernels.rows cimport load_shifted
from untaught._kernels.simd cimport (
    DOUBLE_LANES, FLOAT_LANES, absolute, batch, fma, high_doubles, load, load_first, low_doubles,
    maximum, minimum, prefetch, reduce_add, reduce_max, round_up, select, store_first,
)

import numpy as np

cdef enum:
    N_PROBES = 27  # rows that are sampled for the data's middle and spread
    HUGE_PAGE = 1 << 21  # NumPy asks for huge pages, which are several times quicker to touch


@cython.final
cdef class Memory:
    """Zeroed buffers on cache lines, which live as long as this object."""
    cdef vector[void*] small
    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    def __dealloc__(self):
        for buffer in self.small:
            PyMem_Free(buffer)

    cdef void* take(self, Py_ssize_t n_bytes) except NULL:
        cdef double[::1] array
        if n_bytes >= HUGE_PAGE:
            array = self.take_array(n_bytes // 8 + 1)
            return &array[0]
        return self.keep(PyMem_Calloc(n_bytes + 64, 1))

    cdef void* take_unset(self, Py_ssize_t n_bytes) except NULL:
        """Room that is seldom all used, and so is not zeroed."""
        return self.keep(PyMem_Malloc(n_bytes + 64))

    cdef void* keep(self, void* start) except NULL:
        if start == NULL:
            raise MemoryError()
        self.small.push_back(start)
        return <void*>((<uintptr_t>start + 63) // 64 * 64)

    cdef object take_array(self, Py_ssize_t size):
        """Float64 zeros, at least this many, which Python may keep."""
        cdef double[::1] array = np.zeros(size + 16)
        self.arrays.append(array.base)
        return array.base[-<uintptr_t>&array[0] % 64 // 8:]


cdef enum Kind:  # of the cells. The last three are narrow, and are always stored by rows
    FLOAT64
    FLOAT32
    FLOAT16
    UINT8
    INT8


cdef struct Table:
    const char* data
    Kind kind
    bint single  # whether float32 holds the cells
    bint gaps
    bint* overflowed  # set where a row has no finite distance
    Py_ssize_t n_samples, n_features, n_clusters, stride
    Py_ssize_t row_bytes, row_step  # the step is longer where X is some columns of a wider array
    Py_ssize_t column_step
    bint by_columns  # then `row_at` serves only in the table that `in_rows` gives
    const char** probes  # some rows, in float32 if `single` and else in float64
    Py_ssize_t n_gappy_probes
    const double* weights  # or NULL
    double* centers
    float* drift  # how far each centre has moved since the last assignment, rounded up
    int32_t* labels
    double* shift  # a robust middle of the rows, about which the screens work
    float* single_shift
    double scale
    double radius  # a typical row's scaled distance from the shift


cdef inline const char* row_at(const Table* table, Py_ssize_t row) noexcept nogil:
    return table.data + row * table.row_step


cdef inline batch[float] load_narrow(Kind kind, const char* row, Py_ssize_t first,
                                     int count) noexcept nogil:
    if kind == FLOAT16:
        return load_halves(<const uint16_t*>row + first, count)
    if kind == UINT8:
        return load_unsigned(<const uint8_t*>row + first, count)
    return load_signed(<const int8_t*>row + first, count)


cdef inline double cell(const Table* table, Py_ssize_t row, Py_ssize_t j) noexcept nogil:
    cdef const char* place = row_at(table, row) + j * table.column_step
    if table.kind > FLOAT32:
        return reduce_add(load_narrow(table.kind, place, 0, 1))
    return (<const float*>place)[0] if table.single else (<const double*>place)[0]


cdef inline double cell_or(const Table* table, Py_ssize_t row, Py_ssize_t j,
                           const double* center) noexcept nogil:
    """A cell, or the centre's value if it is a gap."""
    cdef double value = cell(table, row, j)
    return center[j] if table.gaps and value != value else value


cdef Table in_rows(const Table* table, Py_ssize_t start, Py_ssize_t stop,
                   char* room) noexcept nogil:
    """A table in which these rows are contiguous: in `room`, if X is stored by columns."""
    cdef Table view = table[0]
    if table.by_columns:
        if table.single:
            turn_columns(<const float*>row_at(table, start), table.column_step // 4, stop - start,
                         table.n_features, <float*>room)
        else:
            turn_columns(<const double*>row_at(table, start), table.column_step // 8, stop - start,
                         table.n_features, <double*>room)
        view.data = room - start * table.row_bytes
        view.row_step, view.column_step = table.row_bytes, table.row_step
    return view


cdef inline double weight_of(const Table* table, Py_ssize_t row) noexcept nogil:
    return table.weights[row] if table.weights else 1


cdef inline double* center_at(const Table* table, Py_ssize_t cluster) noexcept nogil:
    return table.centers + cluster * table.stride


cdef inline void prefetch_row(const Table* table, Py_ssize_t row) noexcept nogil:
    """Ask for the start of a row. The processor follows a long one by itself."""
    cdef Py_ssize_t line
    for line in range(min((table.row_bytes + 63) // 64, 32)):
        prefetch(row_at(table, row) + 64 * line)
    prefetch(row_at(table, row) + table.row_bytes - 1)


cdef inline batch[double] offsets(
    Kind kind, const char* row, const double* center, Py_ssize_t first, int count, double scale,
) noexcept nogil:
    """(x - c) * scale for `count` columns from `first` on; zero in the other lanes."""
    cdef float narrow[FLOAT_LANES]
    cdef double wide[DOUBLE_LANES]
    cdef const float* source = <const float*>row + first
    cdef batch[double] x
    cdef int i
    if kind > FLOAT32:
        x = low_doubles(load_narrow(kind, row, first, count))
    elif kind == FLOAT32:
        if count < DOUBLE_LANES:
            load_first(source, count).store(narrow)
            source = narrow
        for i in range(DOUBLE_LANES):
            wide[i] = source[i]
        x = load(&wide[0])
    elif count < DOUBLE_LANES:
        x = load_first(<const double*>row + first, count)
    else:
        x = load(<const double*>row + first)
    return (x - load(center + first)) * batch[double](scale)


cdef inline batch[double] known(bint gaps, batch[double] offset) noexcept nogil:
    return select(offset == offset, offset, batch[double](0)) if gaps else offset


cdef inline double squared_distance(
    Kind kind, bint gaps, const char* row, const double* center, Py_ssize_t n_features,
    double scale,
) noexcept nogil:
    cdef batch[double] even = batch[double](0), odd = even, step
    cdef batch[float] values
    cdef Py_ssize_t first = 0
    while kind > FLOAT32 and not gaps and first + FLOAT_LANES <= n_features:
        values = load_narrow(kind, row, first, FLOAT_LANES)
        step = (low_doubles(values) - load(center + first)) * batch[double](scale)
        even = fma(step, step, even)
        step = (high_doubles(values) - load(center + first + DOUBLE_LANES)) * batch[double](scale)
        odd = fma(step, step, odd)
        first += FLOAT_LANES
    while first + 2 * DOUBLE_LANES <= n_features:
        step = known(gaps, offsets(kind, row, center, first, DOUBLE_LANES, scale))
        even = fma(step, step, even)
        step = known(gaps, offsets(kind, row, center, first + DOUBLE_LANES, DOUBLE_LANES, scale))
        odd = fma(step, step, odd)
        first += 2 * DOUBLE_LANES
    while first < n_features:
        step = offsets(kind, row, center, first, min(n_features - first, DOUBLE_LANES), scale)
        step = known(gaps, step)
        even = fma(step, step, even)
        first += DOUBLE_LANES
    return reduce_add(even + odd)


cdef double exact_distance(const Table* table, Py_ssize_t row, const double* center) noexcept nogil:
    """The exact formula. The usual kinds of table get loops without a branch."""
    cdef const char* x = row_at(table, row)
    if table.gaps or table.kind > FLOAT32:
        return squared_distance(table.kind, table.gaps, x, center, table.n_features, table.scale)
    if table.single:
        return squared_distance(FLOAT32, False, x, center, table.n_features, table.scale)
    return squared_distance(FLOAT64, False, x, center, table.n_features, table.scale)


cdef double distance_between(const Table* table, const double* a, const double* b) noexcept nogil:
    return squared_distance(FLOAT64, False, <const char*>a, b, table.n_features, table.scale)


cdef inline batch[float] shifted_narrow(const Table* table, const char* row, Py_ssize_t first,
                                        int count) noexcept nogil:
    cdef batch[float] values = load_narrow(table.kind, row, first, count)
    return (values - load_first(table.single_shift + first, count)) * batch[float](table.scale)


cdef inline void shift_point(const Table* table, Kind kind, const char* point,
                             float* values) noexcept nogil:
    """(point - shift) * scale in float32."""
    cdef batch[float] shifted[1]
    cdef Py_ssize_t j = 0
    cdef int count
    while kind > FLOAT32 and j + FLOAT_LANES <= table.n_features:
        shifted_narrow(table, point, j, FLOAT_LANES).store(values + j)
        j += FLOAT_LANES
    while j < table.n_features:
        count = min(table.n_features - j, FLOAT_LANES)
        if kind > FLOAT32:
            shifted[0] = shifted_narrow(table, point, j, count)
        elif kind == FLOAT32:
            load_shifted[float, float](<const float*>point + j, table.single_shift + j,
                                       table.scale, count, values, shifted)
        else:
            load_shifted[double, float](<const double*>point + j, table.shift + j, table.scale,
                                        count, values, shifted)
        store_first(values + j, count, shifted[0])
        j += FLOAT_LANES


cdef int find_probes(Table* table, Memory memory) except -1:
    """Rows that are spread by the golden ratio, which falls in step with no period."""
    cdef Py_ssize_t n_bytes = table.n_features * (4 if table.single else 8), i, row, j
    cdef bint copies = table.by_columns or table.gaps or table.kind > FLOAT32
    cdef char* room = <char*>memory.take(N_PROBES * n_bytes) if copies else NULL
    cdef double value
    cdef bint gappy
    table.probes = <const char**>memory.take(N_PROBES * sizeof(char*))
    for i in range(N_PROBES):
        row = <Py_ssize_t>(<uint32_t>(i * 2654435769U) / 4294967296.0 * table.n_samples)
        table.probes[i] = room + i * n_bytes if room else <char*>row_at(table, row)
        gappy = False
        for j in range(table.n_features if room else 0):
            value = cell_or(table, row, j, center_at(table, i % table.n_clusters))
            gappy |= table.gaps and value != cell(table, row, j)
            if table.single:
                (<float*>table.probes[i])[j] = <float>value
            else:
                (<double*>table.probes[i])[j] = value
        table.n_gappy_probes += gappy
    return 0


cdef inline Kind probe_kind(const Table* table) noexcept nogil:
    return FLOAT32 if table.single else FLOAT64


cdef inline batch[double] probed(const Table* table, Py_ssize_t index,
                                 Py_ssize_t first) noexcept nogil:
    """A vector of a probed row's columns, less the shift."""
    return offsets(probe_kind(table), table.probes[index], table.shift, first,
                   min(table.n_features - first, DOUBLE_LANES), 1)


cdef void find_middle(Table* table) noexcept nogil:
    """The median of medians of three, column by column: no outlier can drag it away."""
    cdef batch[double] values[N_PROBES]
    cdef batch[double] low, high
    cdef Py_ssize_t v, i, count
    for v in range(table.stride // DOUBLE_LANES):
        for i in range(N_PROBES):
            values[i] = probed(table, i, v * DOUBLE_LANES)
        count = N_PROBES
        while count > 1:
            count //= 3
            for i in range(count):
                low = minimum(values[3 * i], values[3 * i + 1])
                high = maximum(values[3 * i], values[3 * i + 1])
                values[i] = maximum(low, minimum(high, values[3 * i + 2]))
        values[0].store(table.shift + v * DOUBLE_LANES)
    for i in range(table.n_features):
        table.single_shift[i] = <float>table.shift[i]


cdef double typical(double* values, Py_ssize_t count) noexcept nogil:
    """The lower median of the positive values, or 0."""
    cdef Py_ssize_t n_positive = 0, i
    for i in range(count):
        values[n_positive] = values[i]
        n_positive += values[i] > 0
    if n_positive == 0:
        return 0
    nth_element(values, values + (n_positive - 1) // 2, values + n_positive)
    return values[(n_positive - 1) // 2]


cdef void find_scale(Table* table) noexcept nogil:
    """Scaling down is limited, so that no huge value can make ordinary squares underflow."""
    cdef Py_ssize_t n_rows = min(table.n_samples, N_PROBES), i, v, j
    cdef Py_ssize_t n_centers = min(table.n_clusters, max(n_rows // 3, 3))
    cdef double spreads[2 * N_PROBES]
    cdef int exponent = 0
    cdef batch[double] largest, offset
    for i in range(n_rows + n_centers):
        largest = batch[double](0)
        for v in range(table.stride // DOUBLE_LANES):
            j = v * DOUBLE_LANES
            if i < n_rows:
                offset = probed(table, i, j)
            else:
                offset = load(center_at(table, (i - n_rows) * table.n_clusters // n_centers) + j)
                offset = offset - load(table.shift + j)
            largest = maximum(largest, absolute(offset))
        spreads[i] = reduce_max(largest)
    frexp(typical(spreads, n_rows + n_centers), &exponent)
    exponent = max(-120, min(exponent, 120)) if table.single else max(-1000, min(exponent, 250))
    table.scale = ldexp(1, -exponent)
    for i in range(n_rows):
        spreads[i] = squared_distance(probe_kind(table), False, table.probes[i], table.shift,
                                      table.n_features, table.scale)
    table.radius = root(typical(spreads, n_rows))


cdef dict KINDS = {"d": FLOAT64, "f": FLOAT32, "e": FLOAT16, "B": UINT8, "b": INT8}


cdef int point_at(Table* table, X) except -1:
    """Take the rows of X, whose rows or columns are each contiguous. The caller keeps X alive."""
    cdef Py_buffer view
    table.kind = KINDS[X.dtype.char]
    PyObject_GetBuffer(X, &view, PyBUF_STRIDES)
    table.data, table.single = <const char*>view.buf, table.kind != FLOAT64
    table.n_samples, table.n_features = view.shape[0], view.shape[1]
    table.row_step, table.column_step = view.strides[0], view.strides[1]
    table.row_bytes = table.n_features * view.itemsize
    table.by_columns = table.n_features > 1 and table.column_step != view.itemsize
    PyBuffer_Release(&view)
    return 0


cdef int open_table(Table* table, Memory memory, const double[:, ::1] centers) except -1:
    """Copy the centres in, and choose the shift and the scale for the rows that it points at."""
    cdef Py_ssize_t c
    table.n_clusters = centers.shape[0]
    table.stride = round_up(table.n_features, DOUBLE_LANES)
    table.centers = <double*>memory.take(8 * table.n_clusters * table.stride)
    table.drift = <float*>memory.take(4 * table.n_clusters)
    table.shift = <double*>memory.take(8 * table.stride)
    table.single_shift = <float*>memory.take(4 * table.stride)
    for c in range(table.n_clusters):
        table.drift[c] = INFINITY
        memcpy(center_at(table, c), &centers[c, 0], 8 * table.n_features)
    find_probes(table, memory)
    find_middle(table)
    find_scale(table)
    return 0
