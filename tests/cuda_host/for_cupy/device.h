// What NVRTC gives CuPy's own routines, for g++, and where a GPU's arithmetic is not the host's.
#include <initializer_list>
#define __host__
#define __device__
#define __forceinline__ inline
#define assert(condition)
#define NULL nullptr
typedef long ptrdiff_t;
typedef unsigned long size_t;

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __float2half_rn(x) __builtin_bit_cast(unsigned short, (_Float16)(x))
#define __half2float(x) ((float)__builtin_bit_cast(_Float16, x))
#define __half_as_ushort(h) (__half_raw(h).x)
#define __ushort_as_half(x) half(__half_raw{x})

// The C library stands in for CUDA's, which also has each function for floats under its plain name.
#define UNARY(name) \
  extern "C" { double name(double); float name##f(float); } \
  inline float name(float x) { return name##f(x); }
#define BINARY(name, Second, SecondOfFloat) \
  extern "C" { double name(double, Second); float name##f(float, SecondOfFloat); } \
  inline float name(float x, SecondOfFloat y) { return name##f(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(cbrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(atan2, double, float) BINARY(copysign, double, float) BINARY(fmax, double, float)
BINARY(fmin, double, float) BINARY(fmod, double, float) BINARY(hypot, double, float)
BINARY(nextafter, double, float) BINARY(pow, double, float)
BINARY(frexp, int*, int*) BINARY(ldexp, int, int)
#undef UNARY
#undef BINARY

#define OF_FLOATS(T) \
  inline bool isnan(T x) { return x != x; } \
  inline bool isinf(T x) { return __builtin_isinf(x); } \
  inline bool isfinite(T x) { return __builtin_isfinite(x); } \
  inline bool signbit(T x) { return __builtin_signbit(x); } \
  inline T abs(T x) { return fabs(x); } \
  inline T max(T x, T y) { return fmax(x, y); } \
  inline T min(T x, T y) { return fmin(x, y); }
#define OF_INTEGERS(T) \
  inline T abs(T x) { return x < 0 ? -x : x; } \
  inline T max(T x, T y) { return x < y ? y : x; } \
  inline T min(T x, T y) { return x < y ? x : y; }
OF_FLOATS(float) OF_FLOATS(double)
OF_INTEGERS(int) OF_INTEGERS(unsigned) OF_INTEGERS(long long) OF_INTEGERS(unsigned long long)
#undef OF_FLOATS
#undef OF_INTEGERS

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/float16.cuh>
#include <cupy/bfloat16.cuh>
#include <cupy/math_constants.h>

namespace gpu {

// Dividing the least integer by -1 wraps round, where x86 would trap.
template <class T> auto floor_divide(T x, T y) -> decltype(_floor_divide(x, y)) {
  if constexpr (__is_same(T, int) || __is_same(T, long long)) {
    if (y == -1) return -x;
  }
  return _floor_divide(x, y);
}

// While this lives, x86 flushes the subnormal numbers that arise between an operand and a result.
struct Flushing {
#ifdef __x86_64__
  const unsigned before = __builtin_ia32_stmxcsr();
  Flushing() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~Flushing() { __builtin_ia32_ldmxcsr(before); }
#endif
};

// An operand as arithmetic reads it.
template <class T> T operand(T x) { return x; }
inline float operand(float x) { return fabs(x) < FLT_MIN ? copysign(0.0f, x) : x; }
inline complex<float> operand(complex<float> z) { return {operand(z.real()), operand(z.imag())}; }

// A result as arithmetic leaves it. A float32 NaN is always positive. A float64 one is negative,
// unless it was handed on from an operand.
template <class T> T result(T x, bool had_nan) { return x; }
inline float result(float x, bool) { return x != x ? CUDART_NAN_F : operand(x); }
inline float16 result(float16 x, bool) { return isnan(x) ? float16(CUDART_NAN_F) : x; }
inline double result(double x, bool had_nan) { return x != x && !had_nan ? CUDART_NAN : x; }
template <class T> complex<T> result(complex<T> z, bool had_nan) {
  return {result(z.real(), had_nan), result(z.imag(), had_nan)};
}

}  // namespace gpu
#define _floor_divide gpu::floor_divide
