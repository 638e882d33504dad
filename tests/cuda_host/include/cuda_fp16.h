// The part of CUDA's header that kernels use.
#pragma once
struct __half { unsigned short bits; };
extern "C" float __half2float(__half);
extern "C" __half __float2half_rn(float);
#define __ushort_as_half(x) (__half{x})
#define __half_as_ushort(x) ((x).bits)
