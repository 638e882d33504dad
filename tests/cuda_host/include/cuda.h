// What CUDA gives a kernel, for g++. It includes nothing, since it is read for every kernel.
#define __device__
#define __global__ __attribute__((visibility("hidden")))
#ifdef __SANITIZE_THREAD__  // each access then has an instruction of its own, as on a GPU
#define __forceinline__ inline __attribute__((always_inline))
#else
#define __forceinline__ inline
#endif
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time

struct alignas(16) uint4 { unsigned x, y, z, w; };
#define __stwb(to, value) (*(to) = (value))
#define atomicAdd(total, term) (*(total) += (term))  // threads switch only at barriers

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
int __syncthreads_or(int);
unsigned long long shuffle_bits(unsigned mask, unsigned long long bits, int lane_mask);

#define UNARY(name) double name(double); float name##f(float);
UNARY(fabs) UNARY(sqrt) UNARY(rsqrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(sin) UNARY(cos)
UNARY(log2) UNARY(log10) UNARY(tan)
#undef UNARY
double fma(double, double, double);
float fmaf(float, float, float);
double pow(double, double);
float powf(float, float);
double fmod(double, double);
float fmodf(float, float);
double copysign(double, double);
float copysignf(float, float);
float flushed(float);
}

// The C library would read the bits of a subnormal number, which a GPU takes for zero.
#define logf(x) logf(flushed(x))
#define log2f(x) log2f(flushed(x))
#define log10f(x) log10f(flushed(x))
#define powf(x, y) powf(flushed(x), flushed(y))
#define fmodf(x, y) flushed(fmodf(flushed(x), flushed(y)))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __int_as_float(x) __builtin_bit_cast(float, (int)(x))
#define __float_as_int(x) __builtin_bit_cast(int, (float)(x))

template <class T> static T __shfl_xor_sync(unsigned mask, T x, int lane_mask) {
  union { unsigned long long bits; T value; } cell = {0};
  cell.value = x;
  cell.bits = shuffle_bits(mask, cell.bits, lane_mask);
  return cell.value;
}
