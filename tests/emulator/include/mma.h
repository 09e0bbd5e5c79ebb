// wmma, with the rules of the CUDA programming guide checked. Which lane holds which element is unspecified there,
// and is scrambled here, so that a kernel that depends on it fails.
#pragma once
#include "cuda_fp16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision { struct tf32; }
enum layout_t { mem_row_major, mem_col_major };

template <class T> struct Storage { using type = T; };
template <> struct Storage<precision::tf32> { using type = float; };

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static_assert(M == 16 && N == 16 && (K == 16 || K == 8));
  static_assert(__is_same(Use, accumulator) || (K == 8) == __is_same(T, precision::tf32));
  using Element = typename Storage<T>::type;
  static constexpr int rows = __is_same(Use, matrix_b) ? K : M, columns = __is_same(Use, matrix_a) ? K : N;
  static constexpr int num_elements = rows * columns / 32;
  static constexpr bool by_column = __is_same(Layout, col_major);
  Element x[num_elements];

  UNCHECKED static Element& at(void** lanes, int row, int column) {
    int place = (row * columns + column) * 37 % (rows * columns);
    return static_cast<fragment*>(lanes[place % 32])->x[place / 32];
  }

  // Tensor cores ignore the last 13 bits of a tf32 operand.
  UNCHECKED static float operand(void** lanes, int row, int column) {
    float value = at(lanes, row, column);
    return K == 8 ? __builtin_bit_cast(float, __builtin_bit_cast(unsigned, value) & ~0x1fffu) : value;
  }
};

inline float __float_to_tf32(float x) { return isfinite(x) ? __uint_as_float(__float_as_uint(x) + 0x1000 & ~0x1fffu) : x; }

template <class Operands> UNCHECKED Operands& of_lane(void** lanes, int lane) {
  if (!lanes[lane]) emulator::fault(emulator::ILLEGAL_INSTRUCTION, "wmma needs the whole warp");
  return *static_cast<Operands*>(lanes[lane]);
}

template <class F, bool stores> struct Transfer {
  F* own;
  typename F::Element* memory;
  unsigned stride;
  bool by_column;

  UNCHECKED static void run(void** lanes) {
    auto [_, memory, stride, by_column] = of_lane<Transfer>(lanes, 0);
    void* fragments[32];
    for (int lane = 0; lane < 32; lane++) {
      auto& each = of_lane<Transfer>(lanes, lane);
      if (each.memory != memory || each.stride != stride)
        emulator::fault(emulator::ILLEGAL_INSTRUCTION, "the lanes of a warp give wmma different tiles");
      fragments[lane] = each.own;
    }
    if (uintptr_t(memory) % 32) emulator::fault(emulator::MISALIGNED_ADDRESS, "a wmma tile must start on 32 bytes");
    if (stride * sizeof *memory % 16)
      emulator::fault(emulator::MISALIGNED_ADDRESS, "a wmma leading dimension must be a multiple of 16 bytes");
    int lines = by_column ? F::columns : F::rows, length = by_column ? F::rows : F::columns;
    emulator::check_access(memory, ((lines - 1) * stride + length) * sizeof *memory);
    for (int line = 0; line < lines; line++)
      for (int step = 0; step < length; step++) {
        auto& element = by_column ? F::at(fragments, step, line) : F::at(fragments, line, step);
        if (stores) memory[line * stride + step] = element;
        else element = memory[line * stride + step];
      }
  }
};

template <class C, class A, class B> struct Product {
  void* fragments[4];

  UNCHECKED static void run(void** lanes) {
    void* parts[4][32];
    for (int lane = 0; lane < 32; lane++)
      for (int part = 0; part < 4; part++) parts[part][lane] = of_lane<Product>(lanes, lane).fragments[part];
    float a[16][A::columns], b[16][A::columns];
    for (int i = 0; i < 16; i++)
      for (int k = 0; k < A::columns; k++) a[i][k] = A::operand(parts[1], i, k), b[i][k] = B::operand(parts[2], k, i);
    for (int i = 0; i < 16; i++)
      for (int j = 0; j < 16; j++) {
        float sum = C::at(parts[3], i, j);
        for (int k = 0; k < A::columns; k++) sum += a[i][k] * b[j][k];
        C::at(parts[0], i, j) = sum;
      }
  }
};

template <class F> void fill_fragment(F& f, typename F::Element value) {
  for (auto& element : f.x) element = value;
}
template <class F> void load_matrix_sync(F& f, const typename F::Element* memory, unsigned stride,
                                         layout_t layout = layout_t(F::by_column)) {
  Transfer<F, false> own{&f, const_cast<typename F::Element*>(memory), stride, layout == mem_col_major};
  emulator::meet(~0u, own.run, &own);
}
template <class F> void store_matrix_sync(typename F::Element* memory, const F& f, unsigned stride, layout_t layout) {
  Transfer<F, true> own{const_cast<F*>(&f), memory, stride, layout == mem_col_major};
  emulator::meet(~0u, own.run, &own);
}
template <class C, class A, class B> void mma_sync(C& d, const A& a, const B& b, const C& c) {
  Product<C, A, B> own{{&d, const_cast<A*>(&a), const_cast<B*>(&b), const_cast<C*>(&c)}};
  emulator::meet(~0u, own.run, &own);
}

}  // namespace nvcuda::wmma
