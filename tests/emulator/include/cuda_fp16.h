#pragma once
#ifdef __aarch64__
using half = __fp16;
#else
using half = _Float16;
#endif
using __half = half;
struct alignas(4) half2 { half x, y; };
using __half2 = half2;

inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
inline half __double2half(double x) { return x; }
inline float __half2float(half x) { return x; }
inline half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(half, bits); }
inline unsigned short __half_as_ushort(half x) { return __builtin_bit_cast(unsigned short, x); }
inline half2 make_half2(half x, half y) { return {x, y}; }
inline bool __hgt(half a, half b) { return a > b; }
inline bool __hlt(half a, half b) { return a < b; }
