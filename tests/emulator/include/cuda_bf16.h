#pragma once
struct nv_bfloat16 {
  unsigned short bits;
  nv_bfloat16() = default;
  nv_bfloat16(float x) {
    unsigned wide = __float_as_uint(x);
    bits = x != x ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};
using __nv_bfloat16 = nv_bfloat16;
struct alignas(4) nv_bfloat162 { nv_bfloat16 x, y; };

inline nv_bfloat16 __float2bfloat16(float x) { return x; }
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline float __bfloat162float(nv_bfloat16 x) { return x; }
inline bool __hgt(nv_bfloat16 a, nv_bfloat16 b) { return a > b; }
inline bool __hlt(nv_bfloat16 a, nv_bfloat16 b) { return a < b; }
