#ifndef PORTOPS_REDUCTIONS
#define PORTOPS_REDUCTIONS
template <class T> DEVICE T add(T a, T b) { return (u64)a + (u64)b; }
DEVICE float add(float a, float b) { return a + b; }
DEVICE double add(double a, double b) { return a + b; }
template <class T> DEVICE T multiply(T a, T b) { return (u64)a * (u64)b; }
DEVICE float multiply(float a, float b) { return a * b; }
DEVICE double multiply(double a, double b) { return a * b; }

// Move `recent` into `total`, and what that rounds away into `error`: Knuth's two-sum.
template <class T> DEVICE void settle(T& recent, T& total, T& error) {
  const T rounded = total + recent, part = rounded - total;
  error += (total - (rounded - part)) + (recent - part);
  total = rounded;
  recent = 0;
}

template <class T> DEVICE T settled(T recent, T total, T error) {
  settle(recent, total, error);
  return error != error ? total : total + error;  // the error of an infinite sum is NaN
}

// Combine `x` over `team` threads that stand `spacing` apart, and give each the result.
// Both are powers of two. Every thread of the block must call this. Inlining it would triple
// the time that a kernel takes to compile.
template <class T, T combine(T, T)> __device__ __noinline__ T across(T x, int spacing, int team) {
  __shared__ T cells[BLOCK];
  const int span = spacing * team, step = maximum(spacing, 32);
#pragma unroll 1
  for (int bit = spacing; bit < minimum(span, 32); bit *= 2)
    x = combine(x, (T)__shfl_xor_sync(0xffffffffu, x, bit));
  if (span > step) {
    const int first = (threadIdx.x & -span) + (threadIdx.x & (step - 1));
    cells[threadIdx.x] = x;
    __syncthreads();
    x = cells[first];
#pragma unroll 1
    for (int at = step; at < span; at += step) x = combine(x, cells[first + at]);
    __syncthreads();
  }
  return x;
}
#endif
