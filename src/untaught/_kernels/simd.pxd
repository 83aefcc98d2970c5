# xsimd as Cython sees it. The width of batch[T] follows the -march flag of the build.
from cython cimport floating
from libc.stdint cimport int16_t, int32_t, uint64_t


cdef extern from "xsimd/xsimd.hpp" namespace "xsimd" nogil:
    cdef cppclass batch_bool[T]:
        batch_bool()
        batch_bool(bint)
        batch_bool operator&(batch_bool)
        batch_bool operator|(batch_bool)
        batch_bool operator~()
        uint64_t mask()

    cdef cppclass batch[T]:
        batch()
        batch(T)
        batch operator+(batch)
        batch operator-(batch)
        batch operator-()
        batch operator*(batch)
        batch operator/(batch)
        batch operator&(batch)
        batch operator|(batch)
        batch operator^(batch)
        batch operator<<(int)
        batch operator>>(int)
        batch_bool[T] operator<(batch)
        batch_bool[T] operator<=(batch)
        batch_bool[T] operator>(batch)
        batch_bool[T] operator>=(batch)
        batch_bool[T] operator==(batch)
        batch_bool[T] operator!=(batch)
        void store "store_unaligned" (T*)

    # Cython cannot deduce T from a pointer to a fused type, so these are overloads.
    batch[float] load "xsimd::load_unaligned" (const float*)
    batch[double] load "xsimd::load_unaligned" (const double*)
    batch[int32_t] load "xsimd::load_unaligned" (const int32_t*)
    batch[int16_t] load "xsimd::load_unaligned" (const int16_t*)

    batch[T] fma[T](batch[T], batch[T], batch[T])  # a b + c
    batch[T] fnma[T](batch[T], batch[T], batch[T])  # c - a b
    batch[T] select[T](batch_bool[T], batch[T], batch[T])
    batch[T] minimum "xsimd::min" [T](batch[T], batch[T])
    batch[T] maximum "xsimd::max" [T](batch[T], batch[T])
    batch[T] absolute "xsimd::abs" [T](batch[T])
    batch[T] saturating_add "xsimd::sadd" [T](batch[T], batch[T])
    batch[T] sqrt[T](batch[T])
    batch[T] exp[T](batch[T])
    batch[T] log[T](batch[T])
    batch[T] tanh[T](batch[T])
    T reduce_add[T](batch[T])
    T reduce_min[T](batch[T])
    T reduce_max[T](batch[T])
    bint any_lane "xsimd::any" [T](batch_bool[T])
    bint all_lanes "xsimd::all" [T](batch_bool[T])

    batch[int32_t] float_bits "xsimd::bitwise_cast<int32_t>" (batch[float])
    batch[float] bits_float "xsimd::bitwise_cast<float>" (batch[int32_t])
    batch[int32_t] to_int "xsimd::nearbyint_as_int" (batch[float])
    batch[float] to_float "xsimd::to_float" (batch[int32_t])


# What xsimd lacks: loads and stores of the first n lanes, an interleave in one instruction, and a
# widening that is right on SSE.
cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    #include <utility>
    #if defined(__AVX512F__)
    #define FIRST(T, s) \\
      static CYTHON_INLINE xsimd::batch<T> load_first(const T* p, int n) { \\
        return _mm512_maskz_loadu_##s((1u << n) - 1, p); } \\
      static CYTHON_INLINE void store_first(T* p, int n, xsimd::batch<T> x) { \\
        _mm512_mask_storeu_##s(p, (1u << n) - 1, x); }
    #elif defined(__AVX2__)
    #define MASK(T, n) _mm256_cmpgt_epi32(_mm256_set1_epi32(n * sizeof(T) / 4), \\
                                          _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
    #define FIRST(T, s) \\
      static CYTHON_INLINE xsimd::batch<T> load_first(const T* p, int n) { \\
        return _mm256_maskload_##s(p, MASK(T, n)); } \\
      static CYTHON_INLINE void store_first(T* p, int n, xsimd::batch<T> x) { \\
        _mm256_maskstore_##s(p, MASK(T, n), x); }
    #else
    #define FIRST(T, s) \\
      static CYTHON_INLINE xsimd::batch<T> load_first(const T* p, int n) { \\
        xsimd::batch<T> x(0); for (int i = 0; i < int(x.size); i++) if (i < n) x.data[i] = p[i]; \\
        return x; } \\
      static CYTHON_INLINE void store_first(T* p, int n, xsimd::batch<T> x) { \\
        for (int i = 0; i < int(x.size); i++) if (i < n) p[i] = x.data[i]; }
    #endif
    FIRST(float, ps) FIRST(double, pd)

    #if defined(__aarch64__)  // xsimd only estimates these two, and makes NaN of an infinity
    namespace xsimd::kernel {
    template <> inline batch<float> sqrt(batch<float> const& x, requires_arch<neon>) noexcept {
      return vsqrtq_f32(x); }
    template <> inline batch<float> div(batch<float> const& x, batch<float> const& y,
                                        requires_arch<neon>) noexcept { return vdivq_f32(x, y); }
    }
    #endif

    template <int half, class B, size_t... I>
    static CYTHON_INLINE B zip(B a, B b, std::index_sequence<I...>) {
      return __builtin_shufflevector(a.data, b.data, (half * B::size + I) / 2 + I % 2 * B::size...);
    }
    template <int half, class T>
    static CYTHON_INLINE xsimd::batch<T> zip(xsimd::batch<T> a, xsimd::batch<T> b) {
      return zip<half>(a, b, std::make_index_sequence<xsimd::batch<T>::size>());
    }
    template <int half> static CYTHON_INLINE xsimd::batch<double> widen(xsimd::batch<float> x) {
      typedef double Wide __attribute__((vector_size(2 * sizeof x)));
      Wide wide = __builtin_convertvector(x.data, Wide);
      xsimd::batch<double> result;
      __builtin_memcpy(&result.data, (char*)&wide + half * sizeof x, sizeof x);
      return result;
    }
    enum { FLOAT_LANES = xsimd::batch<float>::size, DOUBLE_LANES = xsimd::batch<double>::size };
    """
    enum: FLOAT_LANES
    enum: DOUBLE_LANES

    batch[float] load_first(const float*, int n)  # the other lanes are zero; 0 <= n <= lanes
    batch[double] load_first(const double*, int n)
    void store_first(float*, int n, batch[float])
    void store_first(double*, int n, batch[double])
    batch[float] zip_low "zip<0>" (batch[float], batch[float])  # a0 b0 a1 b1 ...
    batch[double] zip_low "zip<0>" (batch[double], batch[double])
    batch[float] zip_high "zip<1>" (batch[float], batch[float])
    batch[double] zip_high "zip<1>" (batch[double], batch[double])
    batch[double] low_doubles "widen<0>" (batch[float])
    batch[double] high_doubles "widen<1>" (batch[float])

    void prefetch "__builtin_prefetch" (const void*)
    int lowest_bit "__builtin_ctzll" (uint64_t)
    int count_bits "__builtin_popcountll" (uint64_t)


# Each 32-bit lane of `sums` gains the dot product of four bytes of u and four signed bytes of s.
# With `vnni`, which needs HAS_VNNI, that is one instruction, and u's lie within 127 of VNNI_ZERO.
# Without, they are 0 to 127.
cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    #ifdef __ARM_FEATURE_DOTPROD
    #define ALLOW_SDOT
    #else
    #define ALLOW_SDOT ".arch armv8.2-a+dotprod\\n"
    #endif
    typedef xsimd::batch<int32_t> Ints;
    static CYTHON_INLINE Ints dot_bytes(bool vnni, Ints u, Ints s, Ints sums) {
    #if defined(__AVX512BW__)
      if (vnni) { asm("vpdpbusd %2, %1, %0" : "+v"(sums.data) : "v"(u.data), "v"(s.data));
                  return sums; }
      return sums + Ints(_mm512_madd_epi16(_mm512_maddubs_epi16(u, s), _mm512_set1_epi16(1)));
    #elif defined(__AVX2__)
      if (vnni) { asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.data) : "x"(u.data), "x"(s.data));
                  return sums; }
      return sums + Ints(_mm256_madd_epi16(_mm256_maddubs_epi16(u, s), _mm256_set1_epi16(1)));
    #elif defined(__SSSE3__)
      return sums + Ints(_mm_madd_epi16(_mm_maddubs_epi16(u, s), _mm_set1_epi16(1)));
    #else
      if (vnni) { asm(ALLOW_SDOT "sdot %0.4s, %1.16b, %2.16b"
                      : "+w"(sums.data) : "w"(u.data), "w"(s.data)); return sums; }
      int8x16_t a = vreinterpretq_s8_s32(u), b = vreinterpretq_s8_s32(s);
      return vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)),
                                          vmull_high_s8(a, b)));
    #endif
    }
    #if defined(__AVX512BW__)
    #define HAS_VNNI xsimd::available_architectures().avx512vnni_bw
    #elif defined(__AVX2__)
    #define HAS_VNNI xsimd::available_architectures().avxvnni
    #elif defined(__ARM_FEATURE_DOTPROD)
    #define HAS_VNNI 1
    #elif defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define HAS_VNNI ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0)
    #else
    #define HAS_VNNI 0
    #endif
    #define VNNI_ZERO (XSIMD_WITH_NEON ? 0 : 128)
    """
    bint HAS_VNNI
    int VNNI_ZERO
    batch[int32_t] dot_bytes(bint vnni, batch[int32_t] u, batch[int32_t] s, batch[int32_t] sums)


cdef inline Py_ssize_t lanes_of(const floating* like) noexcept nogil:
    """The number of lanes in a vector of the type that `like` points to."""
    return sizeof(batch[floating]) // sizeof(floating)


cdef inline void add_to_doubles(
    batch[floating] x, const floating* like, double* out,
) noexcept nogil:
    if floating is double:
        (load(out) + x).store(out)
    else:
        (load(out) + low_doubles(x)).store(out)
        (load(out + DOUBLE_LANES) + high_doubles(x)).store(out + DOUBLE_LANES)


cdef inline Py_ssize_t round_up(Py_ssize_t size, Py_ssize_t unit) noexcept nogil:
    return (size + unit - 1) // unit * unit
