# The 8-bit screen, for many columns and many centres. Products of bytes are exact, and up to four
# times as quick as float32's. They give an interval for each distance, and only the centres whose
# interval reaches the least upper end, the finalists, can be nearest.
#
# Rows go through in blocks. A pair of a row and a centre is one integer, the row's place in its
# block << PLACE_SHIFT | the centre. Lists of pairs run on from row to row, because a short loop for
# each row would mispredict its end.
cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.simd cimport (
    FLOAT_LANES, VNNI_ZERO, absolute, batch, count_bits, fma, fnma, load, lowest_bit, minimum,
    reduce_min, round_up, sqrt, to_float,
)
from untaught._kernels.tile cimport PRODUCT, SCALARS, VECTORS, VNNI_PRODUCT, accumulate

cdef enum:
    BLOCK_ROWS = 64
    PANEL = VECTORS * FLOAT_LANES  # centres in one register tile
    WORD = 64  # centres in one bit mask; their number is padded to a multiple of this
    PLACE_SHIFT = 24
    CENTER_MASK = (1 << PLACE_SHIFT) - 1


cdef struct Block:  # one thread's scratch
    const Table* table
    Py_ssize_t start
    float* values
    Py_ssize_t n_waiting  # rows that wait for the tile
    Py_ssize_t waiting[BLOCK_ROWS]
    Code codes[BLOCK_ROWS]
    int8_t* levels
    float* lows  # their distances to each centre, or the intervals of listed pairs
    float* highs
    Py_ssize_t n_suspects, n_finalists
    int32_t* suspects
    int32_t* finalists
    float upper[BLOCK_ROWS]  # bounds each row's distance to its nearest centre
    char gap[4096]  # keeps the prefetcher out of the next thread's block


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


cdef class ByteScreen(Screen):
    cdef Py_ssize_t depth, padded  # bytes in a row, and centres, both with padding
    cdef bint vnni
    cdef int zero_level  # x86's products want one side unsigned, so centres are stored plus this
    cdef float* axis
    cdef int8_t* center_levels
    cdef int32_t* panels  # the same, for the tile: [panel][four columns][centre]
    cdef float* alongs  # the centres' codes
    cdef float* steps
    cdef float* norms
    cdef float* errors
    cdef Block* blocks

    cdef int open(self, Memory memory, int n_threads) except -1:
        cdef Py_ssize_t depth = round_up(self.table.n_features, 4 * FLOAT_LANES)
        cdef Py_ssize_t padded = round_up(self.table.n_clusters, WORD), i
        cdef Py_ssize_t n_pairs = BLOCK_ROWS * padded + FLOAT_LANES
        self.depth, self.padded = depth, padded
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
        self.blocks = <Block*>memory.take(n_threads * sizeof(Block))
        for i in range(n_threads):
            self.blocks[i].values = <float*>memory.take(4 * depth)
            self.blocks[i].levels = <int8_t*>memory.take(BLOCK_ROWS * depth)
            self.blocks[i].lows = <float*>memory.take(4 * n_pairs)
            self.blocks[i].highs = <float*>memory.take(4 * n_pairs)
            self.blocks[i].suspects = <int32_t*>memory.take(4 * n_pairs)
            self.blocks[i].finalists = <int32_t*>memory.take(4 * n_pairs)
        return 0

    cdef void follow_centers(self) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.table.n_clusters):
            if self.table.drift[c] > 0:
                self.pack_center(c)

    cdef void pack_center(self, Py_ssize_t c) noexcept nogil:
        cdef int8_t* levels = self.center_levels + c * self.depth
        cdef int32_t* panel = self.panels + (c - c % PANEL) * (self.depth // 4) + c % PANEL
        cdef Py_ssize_t n_features = self.table.n_features, j
        cdef int zero_level = self.zero_level
        cdef Code code = round_to_bytes(self.table, False, <const char*>center_at(self.table, c),
                                        self.axis, 127 if self.vnni else 63, self.blocks.values,
                                        levels)
        self.alongs[c], self.steps[c] = code.along, code.step
        self.norms[c], self.errors[c] = code.norm, code.error
        for j in range(n_features):
            levels[j] = <int8_t>(levels[j] + zero_level)
        for j in range((n_features + 3) // 4):
            memcpy(panel + j * PANEL, levels + 4 * j, 4)

    cdef Py_ssize_t assign(self, const Table* table, Py_ssize_t start, Py_ssize_t stop,
                           int thread) noexcept nogil:
        cdef Block* block = self.blocks + thread
        cdef Py_ssize_t n_exact = 0, turn
        block.table = table
        while start < stop:
            block.start = start
            block.n_suspects = block.n_finalists = block.n_waiting = 0
            self.gather(block, min(stop - start, BLOCK_ROWS))
            if self.vnni:
                self.tile_squares(True, block)
            else:
                self.tile_squares(False, block)
            for turn in range(block.n_waiting):
                self.sift(block, turn)
            n_exact += self.settle_finalists(block)
            start += BLOCK_ROWS
        return n_exact

    cdef void gather(self, Block* block, Py_ssize_t n_rows) noexcept nogil:
        """Give each row of the block finalists, or a turn on the tile."""
        cdef Py_ssize_t row
        for row in range(block.start, block.start + n_rows):
            self.round_row(block, row)

    cdef void round_row(self, Block* block, Py_ssize_t row) noexcept nogil:
        cdef const Table* table = block.table
        prefetch_row(table, row + 4)
        block.codes[block.n_waiting] = round_to_bytes(
            table, table.single, row_at(table, row), self.axis, 127, block.values,
            block.levels + block.n_waiting * self.depth,
        )
        block.waiting[block.n_waiting] = row
        block.n_waiting += 1

    @cython.final
    cdef inline void tile_squares(self, bint vnni, Block* block) noexcept nogil:
        """d² from each waiting row to every centre, centres across the lanes."""
        cdef Py_ssize_t quads = self.depth // 4, used = (self.table.n_features + 3) // 4
        cdef batch[int32_t] sums[SCALARS * VECTORS]
        cdef batch[float] square, apart
        cdef const Code* codes
        cdef Py_ssize_t panel, group, s, v, c
        for panel in range(self.padded // PANEL):
            for group in range((block.n_waiting + SCALARS - 1) // SCALARS):
                codes = block.codes + group * SCALARS
                for s in range(SCALARS):
                    for v in range(VECTORS):
                        sums[s * VECTORS + v] = batch[int32_t](-self.zero_level * codes[s].total)
                accumulate(VNNI_PRODUCT if vnni else PRODUCT, SCALARS, VECTORS, used,
                           <const int32_t*>block.levels + group * SCALARS * quads, quads, 1,
                           self.panels + panel * PANEL * quads, PANEL, sums)
                for s in range(SCALARS):
                    for v in range(VECTORS):
                        c = panel * PANEL + v * FLOAT_LANES
                        square = fnma(batch[float](2 * codes[s].step) * load(self.steps + c),
                                      to_float(sums[s * VECTORS + v]),
                                      batch[float](codes[s].norm) + load(self.norms + c))
                        apart = batch[float](codes[s].along) - load(self.alongs + c)
                        square = fma(apart, apart, square)
                        square.store(block.lows + (group * SCALARS + s) * self.padded + c)

    cdef void sift(self, Block* block, Py_ssize_t turn) noexcept nogil:
        """Turn a waiting row's d² into lower bounds, and list its finalists."""
        cdef Py_ssize_t row = block.waiting[turn], place = row - block.start, word, part, c
        cdef float* lows = block.lows + turn * self.padded
        cdef const float* errors = self.errors
        cdef float error = block.codes[turn].error, upper
        cdef batch[float] distance, least = batch[float](INFINITY)
        cdef uint64_t mask
        for part in range(self.padded // FLOAT_LANES):
            c = part * FLOAT_LANES
            distance = sqrt(absolute(load(lows + c)))
            least = minimum(least, distance + load(errors + c))
            (distance - load(errors + c) - batch[float](error)).store(lows + c)
        block.upper[place] = upper = reduce_min(least) + error
        self.note_tile(row, lows, upper)
        if upper == INFINITY:
            self.settle(block.table, row)
            return
        for word in range(self.padded // WORD):
            mask = 0
            for part in range(WORD // FLOAT_LANES):
                c = word * WORD + part * FLOAT_LANES
                mask |= (load(lows + c) <= batch[float](upper)).mask() << (part * FLOAT_LANES)
            block.n_finalists += list_sparse_bits(mask, (place << PLACE_SHIFT) + word * WORD,
                                                  block.finalists + block.n_finalists)

    cdef Py_ssize_t settle_finalists(self, Block* block) noexcept nogil:
        """A row's lone finalist wins; rivals meet the exact formula. Returns how many did."""
        cdef int32_t* finalists = block.finalists
        cdef int32_t* rivals = block.suspects
        cdef int32_t* labels = self.table.labels + block.start
        cdef Py_ssize_t n_rivals = 0, previous = -1, label = 0, i, place, c
        cdef double best = 0, square
        cdef bint leads
        finalists[block.n_finalists] = -1
        for i in range(block.n_finalists):
            place = finalists[i] >> PLACE_SHIFT
            labels[place] = finalists[i] & CENTER_MASK
            rivals[n_rivals] = finalists[i]
            n_rivals += (place == previous) | (place == finalists[i + 1] >> PLACE_SHIFT)
            previous = place
        for i in range(n_rivals):
            if i == 0 or (rivals[i] ^ rivals[i - 1]) >> PLACE_SHIFT:
                prefetch_row(block.table, block.start + (rivals[i] >> PLACE_SHIFT))
        previous = -1
        for i in range(n_rivals):
            place, c = rivals[i] >> PLACE_SHIFT, rivals[i] & CENTER_MASK
            square = exact_distance(block.table, block.start + place, center_at(self.table, c))
            leads = (place != previous) | (square < best)
            label, best = c if leads else label, square if leads else best
            labels[place], previous = label, place
            block.lows[i], block.highs[i] = min(square, <double>TRUSTED), best
        self.note_settled(block, rivals, n_rivals)
        return n_rivals

    cdef void note_tile(self, Py_ssize_t row, const float* lows, float upper) noexcept nogil:
        """For a screen that remembers: a row's bounds to all the centres."""

    cdef void note_settled(self, Block* block, int32_t* rivals, Py_ssize_t count) noexcept nogil:
        """Likewise: `lows` has each rival's exact d², and `highs` its row's least so far."""
