// What the kernels that tvm-ops generates have in common.
#include <math.h>
#include <stdint.h>
#include <string.h>

extern __shared__ __align__(128) unsigned char shared_memory[];

template <class To, class From> __device__ __forceinline__ To reinterpreted(From value) {
  static_assert(sizeof(To) == sizeof(From), "the sizes differ");
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class T> __device__ __forceinline__ T least(T a, T b) { return a < b ? a : b; }

template <class T> __device__ __forceinline__ T greatest(T a, T b) { return a > b ? a : b; }

template <class T> __device__ __forceinline__ T floor_div(T a, T b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T> __device__ __forceinline__ T floor_mod(T a, T b) {
  T remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

// The exponential is of a number that is at most 0, so that it never overflows.
__device__ __forceinline__ float sigmoidf(float x) {
  float power = expf(-fabsf(x));
  return (x < 0 ? power : 1.0f) / (1.0f + power);
}

__device__ __forceinline__ double sigmoid(double x) {
  double power = exp(-fabs(x));
  return (x < 0 ? power : 1.0) / (1.0 + power);
}

template <class T> __device__ __forceinline__ T shuffle_xor(T value, int lanes) {
  uint32_t words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#pragma unroll
  for (unsigned word = 0; word < sizeof words / 4; word++) words[word] = __shfl_xor_sync(0xffffffffu, words[word], lanes);
  memcpy(&value, words, sizeof value);
  return value;
}

// A view or a caller's tensor may start at any element, so each of these tests its address. The test nearly always
// has one outcome for a whole warp.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
};

template <int N, class T> __device__ __forceinline__ void load_vector(T *registers, const T *memory) {
  if ((uintptr_t)memory % alignof(Vector<T, N>) == 0) {
    const Vector<T, N> vector = *reinterpret_cast<const Vector<T, N> *>(memory);
#pragma unroll
    for (int lane = 0; lane < N; lane++) registers[lane] = vector.lanes[lane];
  } else {
#pragma unroll
    for (int lane = 0; lane < N; lane++) registers[lane] = memory[lane];
  }
}

template <int N, class T> __device__ __forceinline__ void store_vector(T *memory, const T *registers) {
  if ((uintptr_t)memory % alignof(Vector<T, N>) == 0) {
    Vector<T, N> vector;
#pragma unroll
    for (int lane = 0; lane < N; lane++) vector.lanes[lane] = registers[lane];
    *reinterpret_cast<Vector<T, N> *>(memory) = vector;
  } else {
#pragma unroll
    for (int lane = 0; lane < N; lane++) memory[lane] = registers[lane];
  }
}
