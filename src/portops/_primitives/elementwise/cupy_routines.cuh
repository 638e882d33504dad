// Routines for one element, where CuPy's own give other values than NumPy's.
// CuPy includes its `complex` before this.
namespace portops {

// Smith's way: divide through by the larger part of the divisor, so that nothing is squared.
template <class R> __device__ complex<R> divide(complex<R> a, complex<R> b) {
  const R c = b.real(), d = b.imag();
  if (c == 0 && d == 0) return complex<R>(a.real() / fabs(c), a.imag() / fabs(c));
  const bool flat = fabs(c) >= fabs(d);
  const R ratio = flat ? d / c : c / d;
  const R size = flat ? c + d * ratio : d + c * ratio;
  const R x = flat ? a.real() + a.imag() * ratio : a.real() * ratio + a.imag();
  const R y = flat ? a.imag() - a.real() * ratio : a.imag() * ratio - a.real();
  return complex<R>(x / size, y / size);
}

template <class R> __device__ complex<R> reciprocal(complex<R> z) {
  return divide(complex<R>(1, 0), z);
}

// A small whole power is a product, which keeps `1j ** 2` real. NumPy draws the line at 100 too.
template <class R> __device__ complex<R> power(complex<R> z, complex<R> exponent) {
  const R n = exponent.real();
  if (exponent.imag() != 0 || n != floor(n) || fabs(n) >= 100) return pow(z, exponent);
  if (n == 0) return complex<R>(1, 0);
  int rest = (int)fabs(n);
  for (; rest % 2 == 0; rest /= 2) z = z * z;
  complex<R> product = z;
  while (rest /= 2) {
    z = z * z;
    if (rest % 2) product = product * z;
  }
  return n < 0 ? reciprocal(product) : product;
}

template <class R> __device__ complex<R> log_of_one_plus(complex<R> z) {
  const R x = z.real(), y = z.imag();
  const complex<R> plain = log(complex<R>(1 + x, y));
  if (!(hypot(x, y) < R(0.5))) return plain;
  return complex<R>(log1p(x * (2 + x) + y * y) / 2, plain.imag());
}

template <class R> __device__ complex<R> exp_less_one(complex<R> z) {
  const R x = z.real(), y = z.imag();
  const complex<R> plain = exp(z);
  if (!(fabs(x) < 1)) return complex<R>(plain.real() - 1, plain.imag());
  const R half = sin(y / 2);  // cos(y) - 1 is -2 * half * half
  return complex<R>(expm1(x) * cos(y) - 2 * half * half, plain.imag());
}

// `fmod` is exact, but has the sign of `a`.
template <class R> __device__ R floored_remainder(R a, R b) {
  const R left = fmod(a, b);
  if (left == 0) return copysign(R(0), b);
  return (left < 0) == (b < 0) ? left : left + b;
}

template <class R> __device__ R floored_quotient(R a, R b) {
  if (b == 0) return a / b;
  const R left = fmod(a, b);
  const R nearly = (a - left) / b - (left != 0 && (left < 0) != (b < 0) ? 1 : 0);
  if (nearly == 0) return copysign(R(0), a / b);
  const R below = floor(nearly);
  return nearly - below > R(0.5) ? below + 1 : below;
}

// C leaves a shift undefined unless it is shorter than the integer.
template <class I> __device__ I shift_left(I x, I by) {
  return (unsigned long long)by < 8 * sizeof(I) ? I((unsigned long long)x << by) : I(0);
}

template <class I> __device__ I shift_right(I x, I by) {
  return (unsigned long long)by < 8 * sizeof(I) ? I(x >> by) : I(x >> (8 * sizeof(I) - 1) >> 1);
}

}  // namespace portops
