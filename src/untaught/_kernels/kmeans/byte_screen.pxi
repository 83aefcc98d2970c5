# The 8-bit screen, for many columns and many centres. Each shifted row or centre is rounded to
# bytes times a step of its own, and the length e of what rounding lost is kept. Products of bytes
# are exact and up to four times as quick as float32's, and by the triangle inequality
#
#     |d(x, c) - d(rounded x, rounded c)| <= e(x) + e(c).
#
# Only centres whose interval reaches the least upper bound go to the exact formula.
#
# Between assignments it remembers a lower bound for every pair (Elkan 2003), so that most pairs
# need no product at all. A bound is stored in 16 bits as distance + the centre's travel so far:
# taking off the travel by now ages it, and no bound is rewritten unless it is looked at again.
cimport cython
from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int8_t, int16_t, int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.rows cimport load_shifted
from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, bits_float, count_bits, dot_bytes, float_bits, fma, fnma, load,
    lowest_bit, maximum, minimum, prefetch, reduce_add, reduce_max, reduce_min, round_up,
    saturating_add, sqrt, to_float, to_int, zip_high, zip_low,
)
from untaught._kernels.tile cimport PRODUCT, SCALARS, VECTORS, VNNI_PRODUCT, accumulate

cdef enum:
    BLOCK_ROWS = 64  # rows that go through each stage together
    PANEL = VECTORS * FLOAT_LANES  # centres in one register tile
    WORD = 64  # centres in one bit mask; their number is padded to a multiple of this
    PLACE_SHIFT = 24
    CENTER_MASK = (1 << PLACE_SHIFT) - 1
    AHEAD = 2048  # how far ahead stored bounds are fetched
    TOP = 32767  # the largest stored bound

# The float32 d² of two rounded points is off by at most 4 roundings of (|x| + |c|)², which is
# 2^-11 (|x| + |c|) in d. Adding a little more than that to each e covers every other rounding too.
cdef float FLOAT_ERROR = 6e-4


cdef struct Code:
    float step, norm, error  # the value of one level; the squared length; e
    int32_t offset  # takes out of a product what the centres' zero level put in


cdef struct Scratch:  # one thread's
    float* values  # a row, before rounding
    int8_t* levels  # the rows that wait for the tile
    float* lows  # their d² to each centre; or bounds on the distances of listed pairs
    float* highs
    # Lists of pairs run on from row to row, since a short loop for each row mispredicts its end.
    # A pair is the row's place in its block << PLACE_SHIFT | the centre.
    int32_t* suspects  # not ruled out by the stored bounds
    int32_t* finalists  # nor by the bytes
    Py_ssize_t start, n_suspects, n_finalists, n_waiting
    Py_ssize_t waiting[BLOCK_ROWS]
    Code codes[BLOCK_ROWS]
    float upper[BLOCK_ROWS]


cdef Code round_to_bytes(const Table* table, bint single, const char* point, int most,
                         int zero_level, float* values, int8_t* levels) noexcept nogil:
    """Shift and scale a point, and round it to levels within ±most."""
    cdef Py_ssize_t n_vectors = (table.n_features + FLOAT_LANES - 1) // FLOAT_LANES, v, j, i
    cdef batch[float] z, level, largest = batch[float](0), lost = largest
    cdef batch[int32_t] whole, total = batch[int32_t](0), norm = total
    cdef batch[float] shifted[1]
    cdef int32_t wide[FLOAT_LANES]
    cdef Code code
    cdef int count
    for v in range(n_vectors):
        j = v * FLOAT_LANES
        count = min(table.n_features - j, FLOAT_LANES)
        if single:
            load_shifted[float, float](<const float*>point + j, table.single_shift + j,
                                       table.scale, count, values, shifted)
        else:
            load_shifted[double, float](<const double*>point + j, table.shift + j, table.scale,
                                        count, values, shifted)
        shifted[0].store(values + j)
        largest = maximum(largest, absolute(shifted[0]))
    code.step = max(reduce_max(largest) / most, 1 / TRUSTED)
    for v in range(n_vectors):
        z = load(values + v * FLOAT_LANES)
        whole = to_int(z * batch[float](1 / code.step))
        level = to_float(whole)
        z = fnma(level, batch[float](code.step), z)
        lost = fma(z, z, lost)
        total = total + whole
        norm = norm + whole * whole
        whole.store(wide)
        for i in range(FLOAT_LANES):
            levels[v * FLOAT_LANES + i] = <int8_t>wide[i]
    code.offset = -zero_level * reduce_add(total)
    code.norm = <double>code.step * code.step * reduce_add(norm)
    code.error = 1.001 * sqrtf(reduce_add(lost)) + FLOAT_ERROR * sqrtf(code.norm) + 1e-15
    if not code.norm + code.error < TRUSTED:  # then it is a candidate for everything
        code.step, code.norm, code.error = 0, 0, INFINITY
    return code


@cython.final
cdef class ByteScreen(Screen):
    cdef Py_ssize_t depth, padded  # bytes in a row, and centres, both with padding
    cdef bint vnni
    cdef int zero_level  # the products want one side unsigned, so centres are stored plus this
    cdef int8_t* center_levels
    cdef int32_t* panels  # the same, for the tile: [panel][four columns][centre]
    cdef float* steps
    cdef float* norms
    cdef float* errors
    cdef Scratch* scratch

    cdef Py_ssize_t n_bounded  # rows that have stored bounds: as many as memory allows
    cdef Py_ssize_t few  # with more candidates than this, a row is cheaper on the tile
    cdef bint bounds_hold, much_moved
    cdef float per_unit  # stored units in a distance of 1
    cdef double* travel  # in stored units, as are the next two
    cdef float* travel_down
    cdef int16_t* travel_up
    cdef int16_t* lower
    cdef float* upper  # on the distance to a row's own centre
    cdef int8_t* row_levels
    cdef Code* row_codes
    cdef Py_ssize_t n_passes

    cdef int open(self, Memory memory, int n_threads) except -1:
        cdef Py_ssize_t depth = round_up(self.table.n_features, 4 * FLOAT_LANES)
        cdef Py_ssize_t padded = round_up(self.table.n_clusters, WORD), i
        cdef Py_ssize_t n_pairs = BLOCK_ROWS * padded + FLOAT_LANES
        self.depth, self.padded = depth, padded
        self.zero_level = 128 if self.vnni else 64
        self.center_levels = <int8_t*>memory.take(padded * depth)
        self.panels = <int32_t*>memory.take(padded * depth)
        self.steps = <float*>memory.take(4 * padded)
        self.norms = <float*>memory.take(4 * padded)
        self.errors = <float*>memory.take(4 * padded)
        for i in range(padded):
            self.norms[i] = INFINITY
        self.scratch = <Scratch*>memory.take(n_threads * sizeof(Scratch))
        for i in range(n_threads):
            self.scratch[i].values = <float*>memory.take(4 * depth)
            self.scratch[i].levels = <int8_t*>memory.take(BLOCK_ROWS * depth)
            self.scratch[i].lows = <float*>memory.take(4 * n_pairs)
            self.scratch[i].highs = <float*>memory.take(4 * n_pairs)
            self.scratch[i].suspects = <int32_t*>memory.take(4 * n_pairs)
            self.scratch[i].finalists = <int32_t*>memory.take(4 * n_pairs)
        self.travel = <double*>memory.take(8 * padded)
        self.travel_down = <float*>memory.take(4 * padded)
        self.travel_up = <int16_t*>memory.take(2 * padded)
        return 0

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        cdef Py_ssize_t row_bytes = 2 * self.padded + self.depth + sizeof(Code) + 4
        self.n_bounded = max(0, min(n_bytes // row_bytes, self.table.n_samples))
        self.lower = <int16_t*>memory.take(2 * self.n_bounded * self.padded)
        self.upper = <float*>memory.take(4 * self.n_bounded)
        self.row_levels = <int8_t*>memory.take(self.n_bounded * self.depth)
        self.row_codes = <Code*>memory.take(self.n_bounded * sizeof(Code))
        self.per_unit = TOP / (12 * max(self.table.radius, 1e-6))
        # Cycles for one pair on the tile, over those for one pair alone.
        self.few = self.table.n_clusters * (self.depth + 100) // (4 * self.depth + 1500)
        return 0

    cdef void follow_centers(self) noexcept nogil:
        cdef Py_ssize_t n_moved = 0, c
        self.n_passes += 1
        self.bounds_hold = self.n_passes > 1
        for c in range(self.table.n_clusters):
            if self.table.drift[c] > 0:
                self.pack_center(c)
                n_moved += 1
            self.travel[c] += <double>self.table.drift[c] * self.per_unit
            self.bounds_hold &= self.travel[c] < TOP // 2
        self.much_moved = 4 * n_moved > self.table.n_clusters
        for c in range(self.table.n_clusters):
            if not self.bounds_hold:
                self.travel[c] = 0
            # A whole unit each way outweighs the roundings of float32 at this size.
            self.travel_down[c] = self.travel[c] - 1
            self.travel_up[c] = <int16_t>(self.travel[c] + 1)

    cdef void pack_center(self, Py_ssize_t c) noexcept nogil:
        cdef int8_t* levels = self.center_levels + c * self.depth
        cdef int32_t* panel = self.panels + (c - c % PANEL) * (self.depth // 4) + c % PANEL
        cdef Code code = round_to_bytes(self.table, False, <const char*>center_at(self.table, c),
                                        self.zero_level - 1, 0, self.scratch.values, levels)
        cdef int zero_level = self.zero_level
        cdef Py_ssize_t j
        self.steps[c], self.norms[c], self.errors[c] = code.step, code.norm, code.error
        for j in range(self.table.n_features):
            levels[j] = <int8_t>(levels[j] + zero_level)
        for j in range(self.depth // 4):
            memcpy(panel + j * PANEL, levels + 4 * j, 4)

    cdef void forget(self, Py_ssize_t row) noexcept nogil:
        if row < self.n_bounded:
            self.upper[row] = INFINITY

    cdef Py_ssize_t assign(self, Py_ssize_t start, Py_ssize_t stop, int thread) noexcept nogil:
        cdef Scratch* scratch = self.scratch + thread
        cdef Py_ssize_t n_exact = 0, end, known, row
        while start < stop:
            end = min(start + BLOCK_ROWS, stop)
            known = max(start, min(end, self.n_bounded)) if self.bounds_hold else start
            scratch.start = start
            scratch.n_suspects = scratch.n_finalists = scratch.n_waiting = 0
            self.age_upper(known - start, scratch)
            for row in range(start, known):
                self.check_bounds(row, scratch)
            self.sift_suspects(scratch)
            for row in range(known, end):
                self.wait_for_tile(row, scratch)
            if self.vnni:
                self.tile_squares(True, scratch)
            else:
                self.tile_squares(False, scratch)
            for row in range(scratch.n_waiting):
                self.sift_all(row, scratch)
            n_exact += self.settle_finalists(scratch)
            start = end
        return n_exact

    cdef inline batch[int32_t] pair_products(self, bint vnni, const int32_t* pairs,
                                             Py_ssize_t start) noexcept nogil:
        """The products of bytes for one vector's worth of pairs."""
        cdef Py_ssize_t quads = self.depth // 4, half = FLOAT_LANES // 2, i, v
        cdef const int32_t* rows = <const int32_t*>self.row_levels + start * quads
        cdef const int32_t* x
        cdef const int32_t* center
        cdef batch[int32_t] sums[FLOAT_LANES]
        cdef batch[int32_t] total
        cdef batch[float] a, b
        for i in range(FLOAT_LANES):
            x = rows + (pairs[i] >> PLACE_SHIFT) * quads
            center = <const int32_t*>self.center_levels + (pairs[i] & CENTER_MASK) * quads
            total, v = batch[int32_t](0), 0
            while v < quads:
                total = dot_bytes(vnni, load(center + v), load(x + v), total)
                v += FLOAT_LANES
            sums[i] = total
        while half:  # a transposition that adds as it goes
            for i in range(half):
                a, b = bits_float(sums[i]), bits_float(sums[i + half])
                sums[i] = float_bits(zip_low(a, b)) + float_bits(zip_high(a, b))
            half //= 2
        return sums[0]

    cdef void bound_pairs(self, int32_t* pairs, Py_ssize_t count, Scratch* scratch) noexcept nogil:
        """Put bounds on each pair's distance in `scratch.lows` and `scratch.highs`."""
        cdef const Code* codes = self.row_codes + scratch.start
        cdef float steps[FLOAT_LANES]
        cdef float norms[FLOAT_LANES]
        cdef float errors[FLOAT_LANES]
        cdef int32_t totals[FLOAT_LANES]
        cdef batch[int32_t] products
        cdef batch[float] distance
        cdef const Code* code
        cdef Py_ssize_t first = 0, i, c
        for i in range(FLOAT_LANES):
            pairs[count + i] = 0
        while first < count:
            for i in range(FLOAT_LANES):
                code, c = codes + (pairs[first + i] >> PLACE_SHIFT), pairs[first + i] & CENTER_MASK
                steps[i], norms[i] = code.step * self.steps[c], code.norm + self.norms[c]
                errors[i], totals[i] = code.error + self.errors[c], code.offset
            if self.vnni:
                products = self.pair_products(True, pairs + first, scratch.start)
            else:
                products = self.pair_products(False, pairs + first, scratch.start)
            distance = load(&steps[0]) * batch[float](2)
            distance = fnma(distance, to_float(products + load(&totals[0])), load(&norms[0]))
            distance = sqrt(absolute(distance))
            (distance - load(&errors[0])).store(scratch.lows + first)
            (distance + load(&errors[0])).store(scratch.highs + first)
            first += FLOAT_LANES

    cdef inline void raise_lower(self, const int32_t* pairs, Py_ssize_t count,
                                 const Scratch* scratch) noexcept nogil:
        """Store `scratch.lows` where they are better than the stored bounds."""
        cdef int16_t* lower = self.lower + scratch.start * self.padded
        cdef int16_t* bound
        cdef float travel[FLOAT_LANES]
        cdef int32_t units[FLOAT_LANES]
        cdef Py_ssize_t first = 0, i
        while first < count:
            for i in range(FLOAT_LANES):
                travel[i] = self.travel_down[pairs[first + i] & CENTER_MASK]
            self.in_units(scratch.lows + first, travel).store(units)
            for i in range(min(count - first, FLOAT_LANES)):
                bound = lower + (pairs[first + i] >> PLACE_SHIFT) * self.padded
                bound += pairs[first + i] & CENTER_MASK
                bound[0] = max(units[i], <int32_t>bound[0])
            first += FLOAT_LANES

    cdef inline batch[int32_t] in_units(self, const float* lows,
                                        const float* travel) noexcept nogil:
        cdef batch[float] units = fma(load(lows), batch[float](self.per_unit), load(travel))
        return to_int(minimum(maximum(units, batch[float](0)), batch[float](TOP)))

    cdef void age_upper(self, Py_ssize_t n_rows, Scratch* scratch) noexcept nogil:
        """Renew the bound on each row's distance to its own centre, if that has moved."""
        cdef const int32_t* labels = self.table.labels + scratch.start
        cdef const float* drift = self.table.drift
        cdef float* upper = self.upper + scratch.start
        cdef float aged, rounded_up = 1 + 4 * ROUNDING
        cdef Py_ssize_t count = 0, place, i
        for place in range(n_rows):
            scratch.suspects[count] = place << PLACE_SHIFT | labels[place]
            count += drift[labels[place]] > 0
        self.bound_pairs(scratch.suspects, count, scratch)
        for i in range(count):
            place = scratch.suspects[i] >> PLACE_SHIFT
            aged = (upper[place] + drift[labels[place]]) * rounded_up
            upper[place] = min(aged, scratch.highs[i])

    cdef void check_bounds(self, Py_ssize_t row, Scratch* scratch) noexcept nogil:
        """Find the centres that the stored bounds do not rule out. The row's own is among them."""
        cdef const int16_t* lower = self.lower + row * self.padded
        cdef float units = min(self.upper[row] * self.per_unit + 2, <float>TOP)
        cdef batch[int16_t] upper = batch[int16_t](<int16_t>units), limit
        cdef int32_t* suspects = scratch.suspects + scratch.n_suspects
        cdef int32_t tag = (row - scratch.start) << PLACE_SHIFT
        cdef Py_ssize_t count = 0, word, part, c
        cdef uint64_t mask
        for word in range(self.padded // WORD):
            mask = 0
            for part in range(WORD // (2 * FLOAT_LANES)):
                c = word * WORD + part * 2 * FLOAT_LANES
                prefetch(lower + c + AHEAD)
                limit = saturating_add(upper, load(self.travel_up + c))
                mask |= (load(lower + c) <= limit).mask() << (part * 2 * FLOAT_LANES)
            count += list_sparse_bits(mask, tag + word * WORD, suspects + count)
        scratch.upper[row - scratch.start] = self.upper[row]
        if self.much_moved:
            for part in range(self.depth // 64):
                prefetch(self.row_levels + (row + BLOCK_ROWS) * self.depth + 64 * part)
        if count > self.few or units >= TOP:  # at TOP even the padding would be a suspect
            self.wait_for_tile(row, scratch)
        else:
            scratch.n_suspects += count * (count > 1)

    cdef void sift_suspects(self, Scratch* scratch) noexcept nogil:
        cdef int32_t* suspects = scratch.suspects
        cdef Py_ssize_t n_suspects = scratch.n_suspects, count = 0, i
        self.bound_pairs(suspects, n_suspects, scratch)
        self.raise_lower(suspects, n_suspects, scratch)
        for i in range(n_suspects):
            if scratch.highs[i] < scratch.upper[suspects[i] >> PLACE_SHIFT]:
                scratch.upper[suspects[i] >> PLACE_SHIFT] = scratch.highs[i]
        for i in range(n_suspects):
            scratch.finalists[count] = suspects[i]
            count += scratch.lows[i] <= scratch.upper[suspects[i] >> PLACE_SHIFT]
        scratch.n_finalists = count

    cdef void wait_for_tile(self, Py_ssize_t row, Scratch* scratch) noexcept nogil:
        cdef int8_t* levels = scratch.levels + scratch.n_waiting * self.depth
        cdef Code* code = scratch.codes + scratch.n_waiting
        scratch.waiting[scratch.n_waiting] = row
        scratch.n_waiting += 1
        if row < self.n_bounded and self.n_passes > 1:
            code[0] = self.row_codes[row]
            memcpy(levels, self.row_levels + row * self.depth, self.depth)
            return
        code[0] = round_to_bytes(self.table, self.table.single, row_at(self.table, row), 127,
                                 self.zero_level, scratch.values, levels)
        if row < self.n_bounded:
            self.row_codes[row] = code[0]
            memcpy(self.row_levels + row * self.depth, levels, self.depth)

    cdef inline void tile_squares(self, bint vnni, Scratch* scratch) noexcept nogil:
        """d² from each waiting row to every centre, centres across the lanes."""
        cdef Py_ssize_t quads = self.depth // 4, used = (self.table.n_features + 3) // 4
        cdef batch[int32_t] sums[SCALARS * VECTORS]
        cdef batch[float] square
        cdef const Code* codes
        cdef Py_ssize_t panel, group, s, v, c
        for panel in range(self.padded // PANEL):
            for group in range((scratch.n_waiting + SCALARS - 1) // SCALARS):
                codes = scratch.codes + group * SCALARS
                for s in range(SCALARS):
                    for v in range(VECTORS):
                        sums[s * VECTORS + v] = batch[int32_t](codes[s].offset)
                accumulate(VNNI_PRODUCT if vnni else PRODUCT, SCALARS, VECTORS, used,
                           <const int32_t*>scratch.levels + group * SCALARS * quads, quads, 1,
                           self.panels + panel * PANEL * quads, PANEL, sums)
                for s in range(SCALARS):
                    for v in range(VECTORS):
                        c = panel * PANEL + v * FLOAT_LANES
                        square = fnma(batch[float](2 * codes[s].step) * load(self.steps + c),
                                      to_float(sums[s * VECTORS + v]),
                                      batch[float](codes[s].norm) + load(self.norms + c))
                        square.store(scratch.lows + (group * SCALARS + s) * self.padded + c)

    cdef void sift_all(self, Py_ssize_t turn, Scratch* scratch) noexcept nogil:
        """Turn a waiting row's d² into bounds and finalists."""
        cdef Py_ssize_t row = scratch.waiting[turn], place = row - scratch.start, word, part, c
        cdef float* bounds = scratch.lows + turn * self.padded
        cdef float error = scratch.codes[turn].error, upper
        cdef batch[float] distance, least = batch[float](INFINITY)
        cdef uint64_t mask
        for part in range(self.padded // FLOAT_LANES):
            c = part * FLOAT_LANES
            distance = sqrt(absolute(load(bounds + c)))
            least = minimum(least, distance + load(self.errors + c))
            (distance - load(self.errors + c) - batch[float](error)).store(bounds + c)
        scratch.upper[place] = upper = reduce_min(least) + error
        if row < self.n_bounded:
            self.store_bounds(bounds, self.lower + row * self.padded)
            self.upper[row] = upper
        if upper == INFINITY:
            self.settle(row)
            return
        for word in range(self.padded // WORD):
            mask = 0
            for part in range(WORD // FLOAT_LANES):
                c = word * WORD + part * FLOAT_LANES
                mask |= (load(bounds + c) <= batch[float](upper)).mask() << (part * FLOAT_LANES)
            scratch.n_finalists += list_sparse_bits(mask, (place << PLACE_SHIFT) + word * WORD,
                                                    scratch.finalists + scratch.n_finalists)

    cdef inline void store_bounds(self, const float* bounds, int16_t* lower) noexcept nogil:
        cdef int32_t wide[FLOAT_LANES]
        cdef Py_ssize_t v, i
        for v in range(self.padded // FLOAT_LANES):
            self.in_units(bounds + v * FLOAT_LANES, self.travel_down + v * FLOAT_LANES).store(wide)
            for i in range(FLOAT_LANES):
                lower[v * FLOAT_LANES + i] = <int16_t>wide[i]

    cdef Py_ssize_t settle_finalists(self, Scratch* scratch) noexcept nogil:
        """A row's lone finalist wins; rivals meet the exact formula. Returns how many did."""
        cdef int32_t* finalists = scratch.finalists
        cdef int32_t* labels = self.table.labels + scratch.start
        cdef Py_ssize_t n_rivals = 0, previous = -1, i, place
        cdef bint rivalled
        finalists[scratch.n_finalists] = -1
        for i in range(scratch.n_finalists):
            place = finalists[i] >> PLACE_SHIFT
            rivalled = (place == previous) | (place == finalists[i + 1] >> PLACE_SHIFT)
            labels[place] = finalists[i] & CENTER_MASK
            if scratch.start + place < self.n_bounded:
                self.upper[scratch.start + place] = scratch.upper[place]
            scratch.suspects[n_rivals] = finalists[i]
            n_rivals += rivalled
            previous = place
        self.settle_rivals(scratch.suspects, n_rivals, scratch)
        return n_rivals

    cdef void settle_rivals(self, int32_t* rivals, Py_ssize_t count,
                            Scratch* scratch) noexcept nogil:
        cdef Py_ssize_t previous = -1, n_bounded = 0, label = 0, i, row, c
        cdef double best = 0, square
        cdef bint leads
        for i in range(count):
            row = scratch.start + (rivals[i] >> PLACE_SHIFT)
            if row != previous:
                prefetch_row(self.table, row)
            previous = row
        previous = -1
        for i in range(count):
            row, c = scratch.start + (rivals[i] >> PLACE_SHIFT), rivals[i] & CENTER_MASK
            square = exact_distance(self.table, row, center_at(self.table, c))
            leads = (row != previous) | (square < best)
            label, best = c if leads else label, square if leads else best
            self.table.labels[row], previous = label, row
            scratch.lows[i], scratch.highs[i] = min(square, <double>TRUSTED), best
            n_bounded += row < self.n_bounded
        for i in range(n_bounded):
            scratch.lows[i] = sqrtf(scratch.lows[i])
            scratch.highs[i] = sqrtf(scratch.highs[i]) * <float>(1 + 4 * ROUNDING) + <float>1e-15
        for i in range(n_bounded):
            self.upper[scratch.start + (rivals[i] >> PLACE_SHIFT)] = scratch.highs[i]
        for i in range(FLOAT_LANES):
            rivals[count + i] = 0
        self.raise_lower(rivals, n_bounded, scratch)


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
