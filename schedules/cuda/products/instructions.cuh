// cp.async and wmma, which the statements of a kernel call.
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <mma.h>

namespace tiles {

namespace wmma = nvcuda::wmma;
using tf32 = wmma::precision::tf32;

// Fill 16 bytes of shared memory with the first `count` elements of `from`, and then zeros. A view may start
// anywhere and rows may have any length, so only here is it known whether the source is aligned.
template <class To, class From>
__device__ __forceinline__ void fetch(To* to, const From* from, long long count) {
  constexpr int size = 16 / sizeof(To);
  if (count <= 0) {
    *reinterpret_cast<uint4*>(to) = make_uint4(0, 0, 0, 0);
  } else if (count < size || reinterpret_cast<unsigned long long>(from) % 16) {
#pragma unroll 1
    for (int i = 0; i < size; i++) to[i] = i < count ? To(from[i]) : To(0.0f);
  } else if constexpr (sizeof(To) == sizeof(From)) {
    __pipeline_memcpy_async(to, from, 16);
  } else {
    // cp.async cannot convert, so these pass through registers.
    float4 low = reinterpret_cast<const float4*>(from)[0], high = reinterpret_cast<const float4*>(from)[1];
    auto pair = [](float a, float b) { return __half_as_ushort(To(a)) | unsigned(__half_as_ushort(To(b))) << 16; };
    *reinterpret_cast<uint4*>(to) =
        make_uint4(pair(low.x, low.y), pair(low.z, low.w), pair(high.x, high.y), pair(high.z, high.w));
  }
}

template <class Precision> constexpr int step = 16;
template <> constexpr int step<tf32> = 8;
template <class Precision> using Sums = wmma::fragment<wmma::accumulator, 16, 16, step<Precision>, float>;

// A thread keeps its share of a fragment in an array. Nothing depends on which elements those are.
template <class Precision> __device__ __forceinline__ Sums<Precision> as_fragment(const float* share) {
  Sums<Precision> sums;
  static_assert(Sums<Precision>::num_elements == 8);
#pragma unroll
  for (int i = 0; i < 8; i++) sums.x[i] = share[i];
  return sums;
}

template <class Fragment, class T> __device__ __forceinline__ void load(Fragment& fragment, const T* from, int pitch) {
  wmma::load_matrix_sync(fragment, from, pitch);
  if constexpr (sizeof(T) == 4) {
#pragma unroll
    for (int i = 0; i < Fragment::num_elements; i++) fragment.x[i] = wmma::__float_to_tf32(fragment.x[i]);
  }
}

// One step along the depth, for a warp's `rows` by `columns` fragments. `b_next` leads to the next fragment of `b`.
template <class Precision, class Layout, int rows, int columns, class T>
__device__ __forceinline__ void multiply(float* shares, const T* a, int a_pitch, const T* b, int b_pitch, int b_next) {
  wmma::fragment<wmma::matrix_a, 16, 16, step<Precision>, Precision, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, step<Precision>, Precision, Layout> right[columns];
#pragma unroll
  for (int j = 0; j < columns; j++) load(right[j], b + j * b_next, b_pitch);
#pragma unroll
  for (int i = 0; i < rows; i++) {
    load(left, a + 16 * i * a_pitch, a_pitch);
#pragma unroll
    for (int j = 0; j < columns; j++) {
      float* share = shares + 8 * (i * columns + j);
      auto sums = as_fragment<Precision>(share);
      wmma::mma_sync(sums, left, right[j], sums);
#pragma unroll
      for (int e = 0; e < 8; e++) share[e] = sums.x[e];
    }
  }
}

template <class Precision> __device__ __forceinline__ void store(float* to, int pitch, const float* share) {
  wmma::store_matrix_sync(to, as_fragment<Precision>(share), pitch, wmma::mem_row_major);
}

}  // namespace tiles
