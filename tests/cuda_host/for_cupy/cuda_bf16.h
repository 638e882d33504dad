// The part of CUDA's header that CuPy's bfloat16 uses.
#pragma once
struct __nv_bfloat16 {
  unsigned short bits;
  __nv_bfloat16() = default;
  __nv_bfloat16(float x) {
    const unsigned wide = __builtin_bit_cast(unsigned, x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // ties go to even
  }
  operator float() const { return __int_as_float(bits << 16); }
};
#define __bfloat16_as_ushort(x) ((x).bits)
#define __ushort_as_bfloat16(x) __builtin_bit_cast(__nv_bfloat16, x)
#define __hisnan(x) ::isnan(float(x))
#define __hisinf(x) ::isinf(float(x))
