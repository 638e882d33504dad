#ifndef PORTOPS_ELEMENTS
#define PORTOPS_ELEMENTS
#define DEVICE __device__ __forceinline__
#define INF __int_as_float(0x7f800000)
typedef long long i64;
typedef unsigned long long u64;
typedef unsigned short bits16;  // a 16-bit float, which is only moved and converted

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// Move the first `count` of N elements: in wide accesses, if they are a whole, aligned pack.
template <class T, int N> DEVICE void load(T (&to)[N], const T* from, i64 stride, int count) {
  if (stride == 1 && count == N && (u64)from % alignof(Pack<T, N>) == 0) {
    const Pack<T, N> pack = *(const Pack<T, N>*)from;
#pragma unroll
    for (int e = 0; e < N; ++e) to[e] = pack.at[e];
  } else {
#pragma unroll
    for (int e = 0; e < N; ++e) to[e] = e < count ? from[e * stride] : T();
  }
}

template <class T, int N> DEVICE void store(const T (&from)[N], T* to, i64 stride, int count) {
  if (stride == 1 && count == N && (u64)to % alignof(Pack<T, N>) == 0) {
    Pack<T, N> pack;
#pragma unroll
    for (int e = 0; e < N; ++e) pack.at[e] = from[e];
    // In a loop, the compiler splits a plain store into its elements.
    if (sizeof(pack) == sizeof(uint4)) __stwb((uint4*)to, *(const uint4*)&pack);
    else *(Pack<T, N>*)to = pack;
  } else {
#pragma unroll
    for (int e = 0; e < N; ++e) if (e < count) to[e * stride] = from[e];
  }
}

template <class T> DEVICE T maximum(T a, T b) { return a >= b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a <= b || a != a ? a : b; }

DEVICE int bitcast(float x) { return __float_as_int(x); }
DEVICE float bitcast(int x) { return __int_as_float(x); }
DEVICE i64 bitcast(double x) { return __double_as_longlong(x); }
DEVICE double bitcast(i64 x) { return __longlong_as_double(x); }

DEVICE float from_bfloat16(bits16 x) { return __int_as_float((unsigned)x << 16); }
DEVICE bits16 to_bfloat16(float x) {
  const unsigned bits = __float_as_int(x);
  return x != x ? 0x7fc0 : (bits + (bits >> 16 & 1) + 0x7fff) >> 16;  // ties to even
}
#endif
