# The 8-bit screen, for many columns and many centres. Products of bytes are exact, and up to four
# times as quick as float32's. They give an interval for each distance, and only the centres whose
# interval reaches the least upper end, the finalists, can be nearest.
#
# Centres go by in words. Unless its bounds are kept, a row keeps its d² only to the words that have
# a centre within twice the largest error of its least distance so far, which few do.
#
# Rows go through in strips. A pair of a row and a centre is one integer, the row's place in its
# strip << PLACE_SHIFT | the centre. Lists of pairs run on from row to row, because a short loop for
# each row would mispredict its end.
#
# Uses table.pxi: Table, exact_distance; screen.pxi: Screen; rounding.pxi: Code, round_to_bytes.
cimport cython
from libc.math cimport INFINITY, fabsf, sqrtf
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.simd cimport (
    FLOAT_LANES, VNNI_ZERO, absolute, any_lane, batch, count_bits, fma, fnma, load, lowest_bit,
    minimum, reduce_min, round_up, sqrt, to_float,
)
from untaught._kernels.tile cimport PRODUCT, SCALARS, VECTORS, VNNI_PRODUCT, accumulate

cdef enum:
    STRIP_ROWS = 64
    PANEL = VECTORS * FLOAT_LANES  # centres in one register tile
    WORD = 64  # centres in one bit mask; their number is padded to a multiple of this
    FEW_WORDS = 8  # of so few, a row keeps all
    RIVALS_AHEAD = 6  # whose rows are being fetched: the processor drops a longer queue
    PLACE_SHIFT = 24
    CENTER_MASK = (1 << PLACE_SHIFT) - 1


cdef struct Strip:  # one thread's scratch
    const Table* table
    Py_ssize_t start
    float* values
    Py_ssize_t n_waiting  # rows that wait for the tile
    Py_ssize_t waiting[STRIP_ROWS]
    Code codes[STRIP_ROWS]
    int8_t* levels
    float reaches[STRIP_ROWS]  # the largest d² that makes a word worth keeping
    Py_ssize_t n_words[STRIP_ROWS]
    int32_t* words  # those that they keep
    float* lows  # their distances to those centres, or the intervals of listed pairs
    float* highs
    Py_ssize_t n_suspects, n_finalists
    int32_t* suspects
    int32_t* finalists
    float upper[STRIP_ROWS]  # bounds each row's distance to its nearest centre
    char gap[4096]  # keeps the prefetcher out of the next thread's strip


cdef inline Py_ssize_t list_sparse_bits(uint64_t mask, int32_t first, int32_t* out) noexcept nogil:
    """Like list_bits, for few bits: four at a time, so that the loop nearly always ends at once."""
    cdef Py_ssize_t count = count_bits(mask), i
    while True:
        for i in range(4):
            out[i] = first + lowest_bit(mask | <uint64_t>1 << 63)
            mask &= mask - 1
        if not mask:
            return count
        out += 4


cdef inline batch[float] word_minimum(const float* values) noexcept nogil:
    """The least of WORD values, lane by lane."""
    cdef batch[float] least = load(values)
    cdef Py_ssize_t part
    for part in range(1, WORD // FLOAT_LANES):
        least = minimum(least, load(values + part * FLOAT_LANES))
    return least


cdef inline void fetch_rival(const Strip* strip, const int32_t* rivals,
                             Py_ssize_t i) noexcept nogil:
    if i == 0 or (rivals[i] ^ rivals[i - 1]) >> PLACE_SHIFT:
        prefetch_row(strip.table, strip.start + (rivals[i] >> PLACE_SHIFT))


cdef class ByteScreen(Screen):
    cdef Py_ssize_t depth, padded  # bytes in a row, and centres, both with padding
    cdef Py_ssize_t row_size  # in `lows`: no power of two, which would crowd a few cache sets
    cdef Py_ssize_t n_bounded  # the first rows, whose bounds a subclass keeps
    cdef bint vnni
    cdef int zero_level  # x86's products want one side unsigned, so centres are stored plus this
    cdef float* axis
    cdef int8_t* center_levels
    cdef int32_t* panels  # the same, for the tile: [panel][four columns][centre]
    cdef float* alongs  # the centres' codes
    cdef float* steps
    cdef float* norms
    cdef float* errors
    cdef float largest_error

    cdef int open(self, Memory memory) except -1:
        cdef Py_ssize_t depth = round_up(self.table.n_features, 4 * FLOAT_LANES)
        cdef Py_ssize_t padded = round_up(self.table.n_clusters, WORD), i
        self.depth, self.padded = depth, padded
        self.row_size = padded + 16
        self.zero_level = VNNI_ZERO if self.vnni else 64
        self.axis = find_axis(self.table, memory)
        self.center_levels = <int8_t*>memory.take(padded * depth)
        self.panels = <int32_t*>memory.take(padded * depth)
        self.alongs = <float*>memory.take(4 * padded)
        self.steps = <float*>memory.take(4 * padded)
        self.norms = <float*>memory.take(4 * padded)
        self.errors = <float*>memory.take(4 * padded)
        for i in range(padded):
            self.norms[i] = INFINITY
        return 0

    cdef void* take_scratch(self, Memory memory, Py_ssize_t n_rows) except? NULL:
        cdef Strip* strip = <Strip*>memory.take(sizeof(Strip))
        n_rows = min(round_up(n_rows, SCALARS), STRIP_ROWS)
        cdef Py_ssize_t n_pairs = n_rows * self.row_size
        strip.values = <float*>memory.take(4 * self.depth)
        strip.levels = <int8_t*>memory.take(n_rows * self.depth)
        strip.lows = <float*>memory.take_unset(4 * n_pairs)
        strip.highs = <float*>memory.take_unset(4 * n_pairs)
        strip.suspects = <int32_t*>memory.take_unset(4 * n_pairs)
        strip.finalists = <int32_t*>memory.take_unset(4 * n_pairs)
        strip.words = <int32_t*>memory.take_unset(4 * n_rows * self.padded // WORD)
        return strip

    cdef void follow_centers(self) noexcept nogil:
        cdef Py_ssize_t c
        self.largest_error = 0
        for c in range(self.table.n_clusters):
            self.largest_error = max(self.largest_error, self.errors[c])

    cdef void pack_center(self, Py_ssize_t c, void* scratch) noexcept nogil:
        cdef int8_t* levels = self.center_levels + c * self.depth
        cdef int32_t* panel = self.panels + (c - c % PANEL) * (self.depth // 4) + c % PANEL
        cdef Py_ssize_t n_features = self.table.n_features, j
        cdef int zero_level = self.zero_level
        cdef Code code = round_to_bytes(self.table, FLOAT64, <const char*>center_at(self.table, c),
                                        self.axis, 127 if self.vnni else 63,
                                        (<Strip*>scratch).values, levels)
        self.alongs[c], self.steps[c] = code.along, code.step
        self.norms[c], self.errors[c] = code.norm, code.error
        for j in range(n_features):
            levels[j] = <int8_t>(levels[j] + zero_level)
        for j in range((n_features + 3) // 4):
            memcpy(panel + j * PANEL, levels + 4 * j, 4)

    cdef void assign(self, const Table* table, Py_ssize_t start, Py_ssize_t stop,
                     void* scratch) noexcept nogil:
        cdef Strip* strip = <Strip*>scratch
        cdef Py_ssize_t turn
        strip.table = table
        while start < stop:
            strip.start = start
            strip.n_suspects = strip.n_finalists = strip.n_waiting = 0
            self.gather(strip, min(stop - start, STRIP_ROWS))
            if self.vnni:
                self.tile_squares(True, strip)
            else:
                self.tile_squares(False, strip)
            for turn in range(strip.n_waiting):
                self.sift(strip, turn)
            self.settle_finalists(strip)
            start += STRIP_ROWS

    cdef void gather(self, Strip* strip, Py_ssize_t n_rows) noexcept nogil:
        """Give each row of the strip finalists, or a turn on the tile."""
        cdef Py_ssize_t row
        for row in range(strip.start, strip.start + n_rows):
            self.round_row(strip, row)

    cdef void round_row(self, Strip* strip, Py_ssize_t row) noexcept nogil:
        cdef const Table* table = strip.table
        prefetch_row(table, row + 4)
        strip.codes[strip.n_waiting] = round_to_bytes(
            table, table.kind, row_at(table, row), self.axis, 127, strip.values,
            strip.levels + strip.n_waiting * self.depth,
        )
        strip.waiting[strip.n_waiting] = row
        strip.n_waiting += 1

    @cython.final
    cdef inline void tile_squares(self, bint vnni, Strip* strip) noexcept nogil:
        """d² from each waiting row to every centre, centres across the lanes."""
        cdef Py_ssize_t n_groups = (strip.n_waiting + SCALARS - 1) // SCALARS
        cdef Py_ssize_t n_words = self.padded // WORD, word, group, part, turn
        cdef bint keeps_all = n_words <= FEW_WORDS or strip.start < self.n_bounded
        for turn in range(n_groups * SCALARS):
            strip.n_words[turn], strip.reaches[turn] = 0, INFINITY
        for word in range(n_words):
            for group in range(n_groups):
                for part in range(WORD // PANEL):
                    self.tile_panel(vnni, strip, group * SCALARS, word * WORD + part * PANEL)
                for turn in range(group * SCALARS, (group + 1) * SCALARS):
                    if keeps_all or self.is_promising(strip, turn):
                        strip.words[turn * n_words + strip.n_words[turn]] = word
                        strip.n_words[turn] += 1

    @cython.final
    cdef inline float* next_word(self, Strip* strip, Py_ssize_t turn) noexcept nogil:
        return strip.lows + turn * self.row_size + strip.n_words[turn] * WORD

    @cython.final
    cdef inline void tile_panel(self, bint vnni, Strip* strip, Py_ssize_t turn,
                                Py_ssize_t first) noexcept nogil:
        """SCALARS rows from `turn` on, against the panel of centres from `first` on."""
        cdef Py_ssize_t quads = self.depth // 4, used = (self.table.n_features + 3) // 4, s, v, c
        cdef const Code* codes = strip.codes + turn
        cdef batch[int32_t] sums[SCALARS * VECTORS]
        cdef batch[float] square, apart
        cdef float* out
        for s in range(SCALARS):
            for v in range(VECTORS):
                sums[s * VECTORS + v] = batch[int32_t](-self.zero_level * codes[s].total)
        accumulate(VNNI_PRODUCT if vnni else PRODUCT, SCALARS, VECTORS, used,
                   <const int32_t*>strip.levels + turn * quads, quads, 1,
                   self.panels + first * quads, PANEL, sums)
        for s in range(SCALARS):
            out = self.next_word(strip, turn + s) + first % WORD
            for v in range(VECTORS):
                c = first + v * FLOAT_LANES
                square = fnma(batch[float](2 * codes[s].step) * load(self.steps + c),
                              to_float(sums[s * VECTORS + v]),
                              batch[float](codes[s].norm) + load(self.norms + c))
                apart = batch[float](codes[s].along) - load(self.alongs + c)
                fma(apart, apart, square).store(out + v * FLOAT_LANES)

    @cython.final
    cdef inline bint is_promising(self, Strip* strip, Py_ssize_t turn) noexcept nogil:
        cdef batch[float] least = word_minimum(self.next_word(strip, turn))
        if not any_lane(least <= batch[float](strip.reaches[turn])):
            return False
        cdef float slack = 2 * (strip.codes[turn].error + self.largest_error)
        cdef float reach = sqrtf(fabsf(reduce_min(least))) + slack
        strip.reaches[turn] = min(strip.reaches[turn], reach * reach * <float>1.0001)
        return True

    cdef void sift(self, Strip* strip, Py_ssize_t turn) noexcept nogil:
        """Turn a waiting row's d² into lower bounds, and list its finalists."""
        cdef Py_ssize_t row = strip.waiting[turn], place = row - strip.start, i, part, c
        cdef const int32_t* words = strip.words + turn * (self.padded // WORD)
        cdef float* lows = strip.lows + turn * self.row_size
        cdef float error = strip.codes[turn].error, upper
        cdef batch[float] distance, errors, least = batch[float](INFINITY)
        cdef uint64_t mask
        for i in range(strip.n_words[turn]):
            for part in range(WORD // FLOAT_LANES):
                c = i * WORD + part * FLOAT_LANES
                distance = sqrt(absolute(load(lows + c)))
                errors = load(self.errors + words[i] * WORD + part * FLOAT_LANES)
                least = minimum(least, distance + errors)
                (distance - errors - batch[float](error)).store(lows + c)
        strip.upper[place] = upper = reduce_min(least) + error
        if row < self.n_bounded:
            self.note_tile(row, lows, upper)
        if upper == INFINITY:
            self.settle(strip.table, row)
            return
        for i in range(strip.n_words[turn]):
            mask = 0
            for part in range(WORD // FLOAT_LANES):
                c = i * WORD + part * FLOAT_LANES
                mask |= (load(lows + c) <= batch[float](upper)).mask() << (part * FLOAT_LANES)
            strip.n_finalists += list_sparse_bits(mask, (place << PLACE_SHIFT) + words[i] * WORD,
                                                  strip.finalists + strip.n_finalists)

    cdef void settle_finalists(self, Strip* strip) noexcept nogil:
        """A row's lone finalist wins; rivals meet the exact formula."""
        cdef int32_t* finalists = strip.finalists
        cdef int32_t* rivals = strip.suspects
        cdef int32_t* labels = strip.table.labels + strip.start
        cdef Py_ssize_t n_rivals = 0, previous = -1, label = 0, i, place, c
        cdef double best = 0, square
        cdef bint leads
        finalists[strip.n_finalists] = -1
        for i in range(strip.n_finalists):
            place = finalists[i] >> PLACE_SHIFT
            labels[place] = finalists[i] & CENTER_MASK
            rivals[n_rivals] = finalists[i]
            n_rivals += (place == previous) | (place == finalists[i + 1] >> PLACE_SHIFT)
            previous = place
        for i in range(min(n_rivals, RIVALS_AHEAD)):
            fetch_rival(strip, rivals, i)
        previous = -1
        for i in range(n_rivals):
            if i + RIVALS_AHEAD < n_rivals:
                fetch_rival(strip, rivals, i + RIVALS_AHEAD)
            place, c = rivals[i] >> PLACE_SHIFT, rivals[i] & CENTER_MASK
            square = exact_distance(strip.table, strip.start + place, center_at(self.table, c))
            leads = (place != previous) | (square < best)
            label, best = c if leads else label, square if leads else best
            labels[place], previous = label, place
            strip.lows[i], strip.highs[i] = min(square, <double>TRUSTED), best
        self.note_settled(strip, rivals, n_rivals)

    cdef void note_tile(self, Py_ssize_t row, const float* lows, float upper) noexcept nogil:
        """For a screen that remembers: a row's bounds to all the centres."""

    cdef void note_settled(self, Strip* strip, int32_t* rivals, Py_ssize_t count) noexcept nogil:
        """Likewise: `lows` has each rival's exact d², and `highs` its row's least so far."""
