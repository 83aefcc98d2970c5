# Dense centres, moved and packed for sparse_nearest.pyx to measure sparse rows against.
#
# Centres lie across the lanes: a panel has a row for each column of the data. The screen has one
# narrow panel of all the centres, and the formula a wide one for each vector of them. A load may
# pass the last centre, so panels end in spare room. All values are first multiplied by `scale`.

cdef enum:
    PACKED_COLUMNS = 512  # that one thread packs at a time, and whose squares are summed apart
    MOST_STEPS = 32767
    NORM_FIELDS = 5


cdef struct Norm:  # of a vector of centres
    batch[double] high, low  # |c|² as a pair
    batch[double] count  # of the columns that are not 0
    batch[double] largest  # of the absolute values
    batch[double] moved  # the squared distance from the centre that it replaced


cdef struct Move:  # each centre becomes kept c + factor s
    const double* sums  # s
    const double* factors
    const double* kept
    bint rounds  # to float32


cdef inline void add_to_norm(Norm* norm, batch[double] term) noexcept nogil:
    cdef batch[double] larger = maximum(norm.high, term), smaller = minimum(norm.high, term)
    norm.high = larger + smaller
    norm.low = norm.low + (smaller - (norm.high - larger))


cdef inline batch[double] squared(batch[double] c) noexcept nogil:
    """The same rounded square everywhere: a plain product could be fused into the next sum."""
    return fma(c, c, batch[double](0))


cdef struct Packed:
    Py_ssize_t n_clusters, n_features, wide_step, narrow_step
    double scale, longest
    double* wide  # the panels in float64
    int16_t* narrow  # and in steps
    double* norms  # a Norm for each vector of centres
    float* bases  # |c|², or infinity past the last centre
    float* lengths  # |c|
    float* steps
    double* per_step  # 1 / step


cdef inline double* wide_at(const Packed* packed, Py_ssize_t first, Py_ssize_t j) noexcept nogil:
    return packed.wide + first * packed.n_features + j * packed.wide_step


cdef inline Norm norm_at(const double* norms, Py_ssize_t first) noexcept nogil:
    cdef Norm norm
    norms += NORM_FIELDS * first
    norm.high, norm.low = load(norms), load(norms + DOUBLE_LANES)
    norm.count, norm.largest = load(norms + 2 * DOUBLE_LANES), load(norms + 3 * DOUBLE_LANES)
    norm.moved = load(norms + 4 * DOUBLE_LANES)
    return norm


cdef inline void store_norm(Norm* norm, double* norms, Py_ssize_t first) noexcept nogil:
    norms += NORM_FIELDS * first
    norm.high.store(norms)
    norm.low.store(norms + DOUBLE_LANES)
    norm.count.store(norms + 2 * DOUBLE_LANES)
    norm.largest.store(norms + 3 * DOUBLE_LANES)
    norm.moved.store(norms + 4 * DOUBLE_LANES)


cdef inline void pack_square(const Packed* packed, Move move, Py_ssize_t first,
                             Py_ssize_t j, Py_ssize_t n_columns, Norm* norm) noexcept nogil:
    """Pack a vector of centres, for `n_columns` columns from j on."""
    cdef batch[double] square[DOUBLE_LANES]
    cdef int count = min(packed.n_clusters - first, <Py_ssize_t>DOUBLE_LANES), i, lane
    cdef batch[double] zero = batch[double](0), factor = load_first(move.factors + first, count)
    cdef batch[double] kept = load_first(move.kept + first, count), old, c
    cdef double spilled[DOUBLE_LANES]
    for i in range(DOUBLE_LANES):
        square[i] = load_first(move.sums + (first + min(i, count - 1)) * packed.n_features + j,
                               n_columns)
    transpose(square, move.sums)
    for i in range(n_columns):
        old = load_first(wide_at(packed, first, j + i), count)
        c = fma(square[i], factor, select(kept == zero, zero, kept * old))
        if move.rounds:
            (c * batch[double](1 / packed.scale)).store(spilled)
            for lane in range(DOUBLE_LANES):
                spilled[lane] = <float>spilled[lane]
            c = load(&spilled[0]) * batch[double](packed.scale)
        norm.moved = fma(c - old, c - old, norm.moved)
        add_to_norm(norm, squared(c))
        norm.count = norm.count + select(c != zero, batch[double](1), zero)
        norm.largest = maximum(norm.largest, absolute(c))
        store_first(wide_at(packed, first, j + i), count, c)


cdef void pack_columns(const Packed* packed, Move move, Py_ssize_t start,
                       double* norms) noexcept nogil:
    cdef Py_ssize_t stop = min(start + PACKED_COLUMNS, packed.n_features), first = 0, j
    cdef Norm norm
    while first < packed.n_clusters:
        norm.high = norm.low = norm.count = norm.largest = norm.moved = batch[double](0)
        j = start
        while j + DOUBLE_LANES <= stop:
            pack_square(packed, move, first, j, DOUBLE_LANES, &norm)
            j += DOUBLE_LANES
        if j < stop:
            pack_square(packed, move, first, j, stop - j, &norm)
        store_norm(&norm, norms, first)
        first += DOUBLE_LANES


cdef void merge_norms(Packed* packed, const double[:, ::1] parts) noexcept nogil:
    cdef Py_ssize_t first = 0, part, c
    cdef Norm norm, other
    cdef double square
    while first < packed.n_clusters:
        norm = norm_at(&parts[0, 0], first)
        for part in range(1, parts.shape[0]):
            other = norm_at(&parts[part, 0], first)
            add_to_norm(&norm, other.high)
            norm.low, norm.count = norm.low + other.low, norm.count + other.count
            norm.largest = maximum(norm.largest, other.largest)
            norm.moved = norm.moved + other.moved
        store_norm(&norm, packed.norms, first)
        first += DOUBLE_LANES
    packed.longest = 0
    for c in range(packed.n_clusters):
        first = NORM_FIELDS * (c - c % DOUBLE_LANES) + c % DOUBLE_LANES
        square = packed.norms[first] + packed.norms[first + DOUBLE_LANES]
        packed.bases[c], packed.lengths[c] = <float>square, <float>root(square)
        packed.longest = max(packed.longest, root(square)) if isfinite(square) else INFINITY
        packed.steps[c] = <float>(packed.norms[first + 3 * DOUBLE_LANES] / (MOST_STEPS - 1) + 1e-36)
        packed.per_step[c] = 1 / <double>packed.steps[c]


cdef inline int16_t in_steps(double value, double per_step) noexcept nogil:
    """The nearest whole number: a cast rounds down, once the number is made positive."""
    return <int32_t>(value * per_step + (MOST_STEPS + 0.5)) - MOST_STEPS


cdef void round_columns(const Packed* packed, Py_ssize_t start) noexcept nogil:
    """Fill the narrow panel from the wide."""
    cdef int16_t rounded[DOUBLE_LANES]
    cdef Py_ssize_t first, j, c
    cdef const double* wide
    cdef int16_t* narrow
    for j in range(start, min(start + PACKED_COLUMNS, packed.n_features)):
        first = 0
        while first < packed.n_clusters:
            wide, narrow = wide_at(packed, first, j), packed.narrow + j * packed.narrow_step + first
            if first + DOUBLE_LANES <= packed.narrow_step:
                for c in range(DOUBLE_LANES):
                    rounded[c] = in_steps(wide[c], packed.per_step[first + c])
                memcpy(narrow, rounded, sizeof(rounded))
            else:
                for c in range(packed.narrow_step - first):
                    narrow[c] = in_steps(wide[c], packed.per_step[first + c])
            first += DOUBLE_LANES
