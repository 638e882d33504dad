// Work out again each NaN of a matrix product, letting zero win over inf and NaN in every term.
#ifndef PORTOPS_MEND
#define PORTOPS_MEND
constexpr int SIDE = 32, ROWS = BLOCK / SIDE;  // of a block's tile, and of its threads

template <class T> struct alignas(2 * sizeof(T)) Complex { T real, imag; };
typedef Complex<float> complex64;
typedef Complex<double> complex128;

template <class T> DEVICE bool is_nan(T x) { return x != x; }
template <class T> DEVICE bool is_nan(Complex<T> x) { return is_nan(x.real) || is_nan(x.imag); }
template <class T> DEVICE T plus(T a, T b) { return a + b; }
template <class T> DEVICE Complex<T> plus(Complex<T> a, Complex<T> b) {
  return {a.real + b.real, a.imag + b.imag};
}
template <class T> DEVICE T chain(T a, T b) { return a == 0 || b == 0 ? 0 : a * b; }
template <class T> DEVICE Complex<T> chain(Complex<T> a, Complex<T> b) {
  if ((a.real == 0 && a.imag == 0) || (b.real == 0 && b.imag == 0)) return {0, 0};
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

template <class T> struct Matrix {
  const T* start;
  i64 rows, columns, down, along;  // the last two are strides

  // Copy a tile, with zeros past the edges. Neighbouring threads follow the shorter stride.
  DEVICE void fetch(T (&tile)[SIDE][SIDE + 1], i64 top, i64 left) const {
    const bool by_rows = maximum(along, -along) <= maximum(down, -down);
#pragma unroll
    for (int e = 0; e < SIDE; e += ROWS) {
      const int slow = threadIdx.x / SIDE + e, fast = threadIdx.x % SIDE;
      const int i = by_rows ? slow : fast, j = by_rows ? fast : slow;
      const bool inside = top + i < rows && left + j < columns;
      tile[i][j] = inside ? start[(top + i) * down + (left + j) * along] : T();
    }
  }
};

// Mend one tile of the row-major `product`. One that has no NaN is only read.
template <class T> DEVICE void mend(T* product, Matrix<T> a, Matrix<T> b, i64 top, i64 left) {
  __shared__ T a_tile[SIDE][SIDE + 1], b_tile[SIDE][SIDE + 1];
  const int i = threadIdx.x / SIDE, j = threadIdx.x % SIDE;
  const i64 first = (top + i) * b.columns + left + j;
  int undefined = 0;  // a bit for each of this thread's results
#pragma unroll
  for (int e = 0; e < SIDE / ROWS; ++e) {
    const bool inside = top + i + e * ROWS < a.rows && left + j < b.columns;
    undefined |= is_nan(inside ? product[first + e * ROWS * b.columns] : T()) << e;
  }
  if (!__syncthreads_or(undefined)) return;
  T totals[SIDE / ROWS] = {};
  for (i64 inner = 0; inner < a.columns; inner += SIDE) {
    a.fetch(a_tile, top, inner);
    b.fetch(b_tile, inner, left);
    __syncthreads();
#pragma unroll
    for (int e = 0; e < SIDE / ROWS; ++e) {
      T recent = T();
#pragma unroll 8
      for (int k = 0; k < SIDE; ++k)
        recent = plus(recent, chain(a_tile[i + e * ROWS][k], b_tile[k][j]));
      totals[e] = plus(totals[e], recent);
    }
    __syncthreads();
  }
#pragma unroll
  for (int e = 0; e < SIDE / ROWS; ++e)
    if (undefined >> e & 1) product[first + e * ROWS * b.columns] = totals[e];
}
#endif
