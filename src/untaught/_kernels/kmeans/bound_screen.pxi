# The 8-bit screen with a memory: a lower bound for every pair of a row and a centre (Elkan 2003),
# so that after a few iterations most pairs need no product at all. Those that the bounds do not
# rule out, the suspects, are multiplied one by one.
#
# A bound is stored in 16 bits, as the distance plus the centre's travel until then. Taking off the
# travel until now ages it, so no bound is rewritten unless its pair is measured again.
#
# Uses byte_screen.pxi: ByteScreen, Strip and its lists of pairs; rounding.pxi: Code.
cimport cython
from libc.math cimport INFINITY, sqrtf
from libc.stdint cimport int8_t, int16_t, int32_t, uint64_t
from libc.string cimport memcpy

from untaught._kernels.simd cimport (
    FLOAT_LANES, absolute, batch, bits_float, dot_bytes, float_bits, fma, fnma, load, maximum,
    minimum, prefetch, saturating_add, sqrt, to_float, to_int, zip_high, zip_low,
)

cdef enum:
    TOP = 32767  # the largest stored bound,
    TOP_RADII = 16  # which stands for this many times the data's radius
    AHEAD = 2048  # how far ahead stored bounds are fetched


cdef inline batch[int32_t] fold(batch[int32_t] a, batch[int32_t] b) noexcept nogil:
    """A step of a transposition that adds as it goes: a's sums in even lanes, b's in odd ones."""
    cdef batch[float] x = bits_float(a), y = bits_float(b)
    return float_bits(zip_low(x, y)) + float_bits(zip_high(x, y))


@cython.final
cdef class BoundScreen(ByteScreen):
    cdef Py_ssize_t few  # with more suspects than this, a row is cheaper on the tile
    cdef Py_ssize_t n_passes
    cdef bint bounds_hold, much_moved
    cdef float per_unit  # stored units in a distance of 1
    cdef double* travel  # in stored units, as are the next three
    cdef float* travel_down
    cdef int16_t* travel_up
    cdef int16_t* lower
    cdef float* upper  # on the distance to a row's own centre
    cdef int8_t* row_levels
    cdef Code* row_codes

    cdef int use_spare(self, Memory memory, Py_ssize_t n_bytes) except -1:
        cdef Py_ssize_t row_bytes = 2 * self.padded + self.depth + sizeof(Code) + 4
        self.n_bounded = max(0, min(n_bytes // row_bytes, self.table.n_samples))
        self.travel = <double*>memory.take(8 * self.padded)
        self.travel_down = <float*>memory.take(4 * self.padded)
        self.travel_up = <int16_t*>memory.take(2 * self.padded)
        self.lower = <int16_t*>memory.take(2 * self.n_bounded * self.padded)
        self.upper = <float*>memory.take(4 * self.n_bounded)
        self.row_levels = <int8_t*>memory.take(self.n_bounded * self.depth)
        self.row_codes = <Code*>memory.take(self.n_bounded * sizeof(Code))
        self.per_unit = TOP / (TOP_RADII * max(self.table.radius, 1e-6))
        # The time of one pair on the tile, over that of one pair alone.
        self.few = self.table.n_clusters * (self.depth + 100) // (4 * self.depth + 1500)
        return 0

    cdef void follow_centers(self) noexcept nogil:
        cdef Py_ssize_t n_moved = 0, c
        ByteScreen.follow_centers(self)
        self.n_passes += 1
        self.bounds_hold = self.n_passes > 1
        for c in range(self.table.n_clusters):
            n_moved += self.table.drift[c] > 0
            self.travel[c] += <double>self.table.drift[c] * self.per_unit
            self.bounds_hold &= self.travel[c] < TOP // 2
        self.much_moved = 4 * n_moved > self.table.n_clusters
        for c in range(self.table.n_clusters):
            if not self.bounds_hold:
                self.travel[c] = 0
            # A whole unit each way outweighs the roundings of float32 at this size.
            self.travel_down[c] = self.travel[c] - 1
            self.travel_up[c] = <int16_t>(self.travel[c] + 1)

    cdef void forget(self, Py_ssize_t row) noexcept nogil:
        if row < self.n_bounded:
            self.upper[row] = INFINITY

    cdef void gather(self, Strip* strip, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t n_known = max(0, min(n_rows, self.n_bounded - strip.start)), place
        if not self.bounds_hold:
            n_known = 0
        self.age_upper(strip, n_known)
        for place in range(n_known):
            self.check_bounds(strip, place)
        self.sift_suspects(strip)
        for place in range(n_known, n_rows):
            self.wait_for_tile(strip, strip.start + place)

    cdef void age_upper(self, Strip* strip, Py_ssize_t n_rows) noexcept nogil:
        """Renew the bound on each row's distance to its own centre, if that has moved."""
        cdef const int32_t* labels = self.table.labels + strip.start
        cdef const float* drift = self.table.drift
        cdef float* upper = self.upper + strip.start
        cdef float aged, rounded_up = 1 + 4 * ROUNDING
        cdef Py_ssize_t count = 0, place, i
        for place in range(n_rows):
            strip.suspects[count] = place << PLACE_SHIFT | labels[place]
            count += drift[labels[place]] > 0
        self.measure(strip, strip.suspects, count)
        for i in range(count):
            place = strip.suspects[i] >> PLACE_SHIFT
            aged = (upper[place] + drift[labels[place]]) * rounded_up
            upper[place] = min(aged, strip.highs[i])

    cdef void check_bounds(self, Strip* strip, Py_ssize_t place) noexcept nogil:
        """List a row's suspects. Its own centre is always one, and alone needs no measuring."""
        cdef Py_ssize_t row = strip.start + place, count = 0, word, part, c
        cdef const int16_t* lower = self.lower + row * self.padded
        cdef const int16_t* travel = self.travel_up
        cdef float units = min(self.upper[row] * self.per_unit + 2, <float>TOP)
        cdef batch[int16_t] upper = batch[int16_t](<int16_t>units), limit
        cdef int32_t* suspects = strip.suspects + strip.n_suspects
        cdef uint64_t mask
        for word in range(self.padded // WORD):
            mask = 0
            for part in range(WORD // (2 * FLOAT_LANES)):
                c = word * WORD + part * 2 * FLOAT_LANES
                prefetch(lower + c + AHEAD)
                limit = saturating_add(upper, load(travel + c))
                mask |= (load(lower + c) <= limit).mask() << (part * 2 * FLOAT_LANES)
            count += list_sparse_bits(mask, (place << PLACE_SHIFT) + word * WORD, suspects + count)
        for part in range((self.depth + 63) // 64 if self.much_moved else 0):
            prefetch(self.row_levels + (row + STRIP_ROWS) * self.depth + 64 * part)
        strip.upper[place] = self.upper[row]
        if count > self.few or units >= TOP:  # at TOP even the padding would be a suspect
            self.wait_for_tile(strip, row)
        else:
            strip.n_suspects += count * (count > 1)

    cdef void sift_suspects(self, Strip* strip) noexcept nogil:
        cdef int32_t* suspects = strip.suspects
        cdef Py_ssize_t n_suspects = strip.n_suspects, count = 0, place, i
        self.measure(strip, suspects, n_suspects)
        self.raise_lower(strip, suspects, n_suspects)
        for i in range(n_suspects):
            place = suspects[i] >> PLACE_SHIFT
            if strip.highs[i] < strip.upper[place]:
                strip.upper[place] = self.upper[strip.start + place] = strip.highs[i]
        for i in range(n_suspects):
            strip.finalists[count] = suspects[i]
            count += strip.lows[i] <= strip.upper[suspects[i] >> PLACE_SHIFT]
        strip.n_finalists = count

    cdef void wait_for_tile(self, Strip* strip, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t turn = strip.n_waiting, depth = self.depth
        if row < self.n_bounded and self.n_passes > 1:
            strip.waiting[turn], strip.codes[turn] = row, self.row_codes[row]
            memcpy(strip.levels + turn * depth, self.row_levels + row * depth, depth)
            strip.n_waiting += 1
            return
        self.round_row(strip, row)
        if row < self.n_bounded:
            self.row_codes[row] = strip.codes[turn]
            memcpy(self.row_levels + row * depth, strip.levels + turn * depth, depth)

    cdef inline batch[int32_t] products(self, bint vnni, const int32_t* pairs,
                                        Py_ssize_t start) noexcept nogil:
        """The products of bytes for one vector's worth of pairs."""
        cdef Py_ssize_t quads = self.depth // 4, group, i, v
        cdef const int32_t* rows = <const int32_t*>self.row_levels + start * quads
        cdef const int32_t* x[4]
        cdef const int32_t* center[4]
        cdef batch[int32_t] sums[4]
        cdef batch[int32_t] groups[FLOAT_LANES]
        cdef int32_t pair
        for group in range(FLOAT_LANES // 4):
            for i in range(4):
                pair = pairs[group + i * (FLOAT_LANES // 4)]
                x[i] = rows + (pair >> PLACE_SHIFT) * quads
                center[i] = <const int32_t*>self.center_levels + (pair & CENTER_MASK) * quads
                sums[i] = batch[int32_t](0)
            v = 0
            while v < quads:
                for i in range(4):
                    sums[i] = dot_bytes(vnni, load(center[i] + v), load(x[i] + v), sums[i])
                v += FLOAT_LANES
            groups[group] = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]))
        if FLOAT_LANES == 16:
            return fold(fold(groups[0], groups[2]), fold(groups[1], groups[3]))
        return fold(groups[0], groups[1]) if FLOAT_LANES == 8 else groups[0]

    cdef void measure(self, Strip* strip, int32_t* pairs, Py_ssize_t count) noexcept nogil:
        """Put each pair's interval in `lows` and `highs`."""
        cdef const Code* codes = self.row_codes + strip.start
        cdef float aparts[FLOAT_LANES]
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
                aparts[i], steps[i] = code.along - self.alongs[c], code.step * self.steps[c]
                norms[i], errors[i] = code.norm + self.norms[c], code.error + self.errors[c]
                totals[i] = code.total
            if self.vnni:
                products = self.products(True, pairs + first, strip.start)
            else:
                products = self.products(False, pairs + first, strip.start)
            products = products - load(&totals[0]) * batch[int32_t](self.zero_level)
            distance = fnma(load(&steps[0]) * batch[float](2), to_float(products), load(&norms[0]))
            distance = sqrt(absolute(fma(load(&aparts[0]), load(&aparts[0]), distance)))
            (distance - load(&errors[0])).store(strip.lows + first)
            (distance + load(&errors[0])).store(strip.highs + first)
            first += FLOAT_LANES

    cdef inline batch[int32_t] in_units(self, const float* lows,
                                        const float* travel) noexcept nogil:
        cdef batch[float] units = fma(load(lows), batch[float](self.per_unit), load(travel))
        return to_int(minimum(maximum(units, batch[float](0)), batch[float](TOP)))

    cdef void raise_lower(self, const Strip* strip, const int32_t* pairs,
                          Py_ssize_t count) noexcept nogil:
        """Store `lows` where they are better than the stored bounds. `pairs` is padded."""
        cdef int16_t* lower = self.lower + strip.start * self.padded
        cdef int16_t* bound
        cdef float travel[FLOAT_LANES]
        cdef int32_t units[FLOAT_LANES]
        cdef Py_ssize_t first = 0, i
        while first < count:
            for i in range(FLOAT_LANES):
                travel[i] = self.travel_down[pairs[first + i] & CENTER_MASK]
            self.in_units(strip.lows + first, travel).store(units)
            for i in range(min(count - first, FLOAT_LANES)):
                bound = lower + (pairs[first + i] >> PLACE_SHIFT) * self.padded
                bound += pairs[first + i] & CENTER_MASK
                bound[0] = max(units[i], <int32_t>bound[0])
            first += FLOAT_LANES

    cdef void note_tile(self, Py_ssize_t row, const float* lows, float upper) noexcept nogil:
        cdef int16_t* lower = self.lower + row * self.padded
        cdef int32_t units[FLOAT_LANES]
        cdef Py_ssize_t v, i
        self.upper[row] = upper
        for v in range(self.padded // FLOAT_LANES):
            self.in_units(lows + v * FLOAT_LANES, self.travel_down + v * FLOAT_LANES).store(units)
            for i in range(FLOAT_LANES):
                lower[v * FLOAT_LANES + i] = <int16_t>units[i]

    cdef void note_settled(self, Strip* strip, int32_t* rivals, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i
        if strip.start + STRIP_ROWS > self.n_bounded < self.table.n_samples:
            return  # the strip's last rows have no bounds, and the others' still hold
        for i in range(count):
            strip.lows[i] = sqrtf(strip.lows[i])
            strip.highs[i] = sqrtf(strip.highs[i]) * <float>(1 + 4 * ROUNDING) + <float>1e-15
        for i in range(count):
            self.upper[strip.start + (rivals[i] >> PLACE_SHIFT)] = strip.highs[i]
        for i in range(FLOAT_LANES):
            rivals[count + i] = 0
        self.raise_lower(strip, rivals, count)
