# Products of bfloat16 factors, summed in float32. AMD's processors from Zen 4 on do two of them
# in the time of one float32 product; Intel's have the instruction too, but not that rate.
#
#     out[i, :] = start[i, :] + sum over j of a[i, j] · b[j, :]
#
# This is neural/dense.pxd's product, but an entry of a or b is a pair: two rounded neighbours along
# the depth, in the room of one float. So a matrix is paired `across` (columns 2j and 2j + 1, which
# halves its stride) or `down` (rows 2i and 2i + 1, which halves their number).
from untaught._kernels.simd cimport FLOAT_LANES, batch, load, prefetch

cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    typedef xsimd::batch<float> Floats;
    #if defined(__AVX512BW__) && defined(__GNUC__)
    #define HAS_PAIRS (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
    static CYTHON_INLINE Floats dot_pairs(Floats a, Floats b, Floats sums) {
      asm("vdpbf16ps %2, %1, %0" : "+v"(sums.data) : "v"(a.data), "v"(b.data)); return sums; }
    static CYTHON_INLINE __m512i rounded(Floats x, Floats y) {
      __m512i both; asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(x.data), "v"(y.data));
      return both; }
    static CYTHON_INLINE void store_across(Floats x, float* out) {
      _mm256_storeu_si256((__m256i*)out, _mm512_castsi512_si256(rounded(x, x))); }
    static CYTHON_INLINE void store_down(Floats x, Floats y, float* out) {
      typedef short Halves __attribute__((vector_size(64)));
      Halves both = (Halves)rounded(x, y);
      both = __builtin_shufflevector(both, both, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
        23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
      _mm512_storeu_si512(out, (__m512i)both); }
    #else
    #define HAS_PAIRS 0
    static CYTHON_INLINE Floats dot_pairs(Floats, Floats, Floats) { __builtin_trap(); }
    static CYTHON_INLINE void store_across(Floats, float*) { __builtin_trap(); }
    static CYTHON_INLINE void store_down(Floats, Floats, float*) { __builtin_trap(); }
    #endif
    """
    bint HAS_PAIRS
    batch[float] dot_pairs(batch[float] a, batch[float] b, batch[float] sums)
    void store_across(batch[float] x, float* out)  # half a vector
    void store_down(batch[float] x, batch[float] y, float* out)

cdef enum:
    TALL = 8  # rows in a tile, of up to three vectors


cdef inline void pair_across(const float* values, Py_ssize_t size, float* out) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(size // FLOAT_LANES):
        store_across(load(values + v * FLOAT_LANES), out + v * FLOAT_LANES // 2)


cdef inline void pair_down(
    const float* values, Py_ssize_t n_rows, Py_ssize_t stride, float* out,
) noexcept nogil:
    """A last, odd row is paired with zeros."""
    cdef Py_ssize_t i, v, at
    for i in range((n_rows + 1) // 2):
        for v in range(stride // FLOAT_LANES):
            at = 2 * i * stride + v * FLOAT_LANES
            store_down(load(values + at),
                       load(values + at + stride) if 2 * i + 1 < n_rows else batch[float](0),
                       out + at - i * stride)


cdef inline void paired_panel(
    int vectors, Py_ssize_t n_rows, Py_ssize_t depth,
    const float* a, Py_ssize_t a_row, Py_ssize_t a_step, const float* b,
    const float* start, Py_ssize_t start_row, float* out, Py_ssize_t stride,
) noexcept nogil:
    cdef batch[float] sums[3 * TALL]
    cdef Py_ssize_t tile, top, j
    cdef int s, v
    for tile in range((n_rows + TALL - 1) // TALL):
        top = tile * TALL
        for s in range(TALL):
            for v in range(vectors):
                sums[s * vectors + v] = (load(start + (top + s) * start_row + v * FLOAT_LANES)
                                         if start else batch[float](0))
        for j in range(depth):
            prefetch(b + j * stride + (vectors + tile % 3) * FLOAT_LANES)  # the next panel
            for s in range(TALL):
                for v in range(vectors):
                    sums[s * vectors + v] = dot_pairs(
                        load(b + j * stride + v * FLOAT_LANES),
                        batch[float](a[(top + s) * a_row + j * a_step]), sums[s * vectors + v])
        for s in range(TALL):
            for v in range(vectors):
                if top + s < n_rows:
                    sums[s * vectors + v].store(out + (top + s) * stride + v * FLOAT_LANES)


cdef inline void paired_product(
    Py_ssize_t n_rows, Py_ssize_t width, Py_ssize_t depth,
    const float* a, Py_ssize_t a_row, Py_ssize_t a_step, const float* b,
    const float* start, Py_ssize_t start_row, float* out, Py_ssize_t stride,
) noexcept nogil:
    """`a` and `start` are read in whole tiles. `start` may be NULL for zeros, or `out` itself."""
    cdef Py_ssize_t left = width // FLOAT_LANES, done
    while left > 0:
        done = 2 if left == 4 else min(left, 3)  # a tile of one vector would wait on itself
        if done == 3:
            paired_panel(3, n_rows, depth, a, a_row, a_step, b, start, start_row, out, stride)
        elif done == 2:
            paired_panel(2, n_rows, depth, a, a_row, a_step, b, start, start_row, out, stride)
        else:
            paired_panel(1, n_rows, depth, a, a_row, a_step, b, start, start_row, out, stride)
        left -= done
        b += done * FLOAT_LANES
        out += done * FLOAT_LANES
        if start:
            start += done * FLOAT_LANES
