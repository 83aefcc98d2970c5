# Loads of bytes and of float16 as a vector of float32, which holds their values exactly.
# The first n lanes are read, and the others are zero.
from libc.stdint cimport int8_t, uint8_t, uint16_t

from untaught._kernels.simd cimport batch


cdef extern from "xsimd/xsimd.hpp" nogil:
    """
    #include <cstring>
    #if defined(__AVX512BW__)
    #define FIRST_BYTES(p, n) _mm_maskz_loadu_epi8((1u << n) - 1, p)
    #define WIDEN_BYTES(s, p, n) _mm512_cvtepi32_ps(_mm512_cvt##s##_epi32(FIRST_BYTES(p, n)))
    #define WIDEN_HALVES(p, n) _mm512_cvtph_ps(_mm256_maskz_loadu_epi16((1u << n) - 1, p))
    #elif defined(__AVX2__)
    static CYTHON_INLINE __m128i first_bytes(const void* p, int n) {
      long long w[2] = {};
      if (n == 16) return _mm_loadu_si128((const __m128i*)p);
      if (n == 8) return _mm_loadu_si64(p);
      if (n == 4) return _mm_loadu_si32(p);
      std::memcpy(w, p, n);
      return _mm_set_epi64x(w[1], w[0]);
    }
    #define WIDEN_BYTES(s, p, n) _mm256_cvtepi32_ps(_mm256_cvt##s##_epi32(first_bytes(p, n)))
    #define WIDEN_HALVES(p, n) _mm256_cvtph_ps(first_bytes(p, 2 * n))
    #else
    template <class T> static CYTHON_INLINE xsimd::batch<int32_t> first_ints(const T* p, int n) {
      if (n == 4) return {p[0], p[1], p[2], p[3]};
      return {n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    }
    static CYTHON_INLINE xsimd::batch<float> from_halves(xsimd::batch<int32_t> h) {
      auto size = h & 0x7fff;
      auto normal = ((size << 13) + (112 << 23)) | (((size + 0x400) >> 15) * 0x7f800000);
      auto tiny = xsimd::bitwise_cast<int32_t>(xsimd::to_float(size) * 0x1p-24f);
      auto sign = (h ^ size) << 16;
      return xsimd::bitwise_cast<float>(xsimd::select(size < 0x400, tiny, normal) | sign);
    }
    #define WIDEN_BYTES(s, p, n) xsimd::to_float(first_ints(p, n))
    #define WIDEN_HALVES(p, n) from_halves(first_ints(p, n))
    #endif
    static CYTHON_INLINE xsimd::batch<float> load_unsigned(const uint8_t* p, int n) {
      return WIDEN_BYTES(epu8, p, n); }
    static CYTHON_INLINE xsimd::batch<float> load_signed(const int8_t* p, int n) {
      return WIDEN_BYTES(epi8, p, n); }
    static CYTHON_INLINE xsimd::batch<float> load_halves(const uint16_t* p, int n) {
      return WIDEN_HALVES(p, n); }
    """
    batch[float] load_unsigned(const uint8_t*, int n)
    batch[float] load_signed(const int8_t*, int n)
    batch[float] load_halves(const uint16_t*, int n)
