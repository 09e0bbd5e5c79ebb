// CUDA's device language in plain C++. Blocks run one at a time, so shared memory is static and atomics are plain.
#pragma once
#define _GLIBCXX_INCLUDE_NEXT_C_HEADERS  // C's math.h is read in a tenth of the time of C++'s.
#include <math.h>
#undef _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <stdint.h>

#include "machine.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emulated_shared")))
#define UNCHECKED __attribute__((no_sanitize("kernel-address", "alignment")))

#define VECTORS(T, name)                                                         \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                             \
  struct name##3 { T x, y, z; };                                                 \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                     \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }             \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(signed char, char) VECTORS(unsigned char, uchar) VECTORS(short, short) VECTORS(unsigned short, ushort)
VECTORS(int, int) VECTORS(unsigned, uint) VECTORS(long long, longlong) VECTORS(unsigned long long, ulonglong)
VECTORS(float, float) VECTORS(double, double)
using uint = unsigned;
using ushort = unsigned short;

template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float normcdff(float x) { return erfcf(-x * M_SQRT1_2) / 2; }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline double rsqrt(double x) { return 1 / sqrt(x); }
#define __expf expf
#define __logf logf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
template <class T> T __ldg(const T* address) { return *address; }

#define ATOMIC(name, updated) \
  template <class T, class V> T name(T* address, V given) { T old = *address, value = given; *address = updated; return old; }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicExch, value) ATOMIC(atomicOr, old | value) ATOMIC(atomicAnd, old & value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value))
template <class T, class E, class V> T atomicCAS(T* address, E expected, V value) {
  return atomicExch(address, *address == T(expected) ? T(value) : *address);
}

inline void __threadfence() {}
inline void __syncthreads() { emulator::barrier(0); }
inline int __syncthreads_or(int vote) { return emulator::barrier(vote) > 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator::meet(mask, nullptr, nullptr); }
inline unsigned __activemask() { return ~0u; }
inline void __trap() { emulator::fault(emulator::LAUNCH_FAILED, "trap"); }

namespace emulator {

template <class T> struct Shuffle {
  T given, taken;
  int source;

  UNCHECKED static void run(void** lanes) {
    for (int lane = 0; lane < 32; lane++) {
      auto* own = static_cast<Shuffle*>(lanes[lane]);
      if (!own) continue;
      auto* other = static_cast<Shuffle*>(lanes[own->source]);
      if (other) own->taken = other->given;
      else __builtin_memset(&own->taken, 0xff, sizeof(T));  // The value is undefined, so make it NaN.
    }
  }
};

// `source` counts from the start of the lane's group of `width`. Outside the group, a lane keeps its own value.
template <class T> T shuffle(unsigned mask, T value, int source, int width) {
  Shuffle<T> own{value, value, source >= 0 && source < width ? lane() / width * width + source : lane()};
  meet(mask, Shuffle<T>::run, &own);
  return own.taken;
}

template <class... Arguments> struct Signature {
  static constexpr size_t sizes[] = {sizeof(Arguments)..., 0};
  template <size_t... I> UNCHECKED static void call(void (*kernel)(Arguments...), void** values) {
    kernel(*static_cast<Arguments*>(values[I])...);
  }
  template <auto kernel> static void run(void** values) { call<__integer_pack(sizeof...(Arguments))...>(kernel, values); }
};

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], _end[], __start_emulated_shared[], __stop_emulated_shared[];
__shared__ __attribute__((used)) char keeps_the_section;

template <auto kernel, class... Arguments> Kernel describe(void (*)(Arguments...), int most_threads = 1024, int = 0) {
  using S = Signature<Arguments...>;
  return {S::template run<kernel>, sizeof...(Arguments), S::sizes, most_threads,
          __ehdr_start, _end, __start_emulated_shared, __stop_emulated_shared};
}

}  // namespace emulator

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::shuffle(mask, value, source % width, width);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulator::shuffle(mask, value, emulator::lane() % width + distance, width);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
  return emulator::shuffle(mask, value, emulator::lane() % width - distance, width);
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  return emulator::shuffle(mask, value, emulator::lane() % width ^ bits, width);
}
