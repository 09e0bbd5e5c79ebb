/* A thread's floating-point mode: how it rounds, what it traps on, and whether it takes denormals as 0. */
#ifndef TVM_OPS_FLOAT_MODE_H
#define TVM_OPS_FLOAT_MODE_H

#include <stdint.h>

/* The state is the mode, and on x86 also the flags of the exceptions that have occurred. */
#if defined(__x86_64__)
enum { STANDARD_MODE = 0x1f80, FLUSHING_MODE = STANDARD_MODE | 0x8040, EXCEPTION_FLAGS = 0x3f };
static inline uint64_t float_state(void) { return __builtin_ia32_stmxcsr(); }
static inline void set_float_state(uint64_t state) { __builtin_ia32_ldmxcsr(state); }
#else
enum { STANDARD_MODE = 0, FLUSHING_MODE = 1 << 24, EXCEPTION_FLAGS = 0 };
static inline uint64_t float_state(void) {
  uint64_t state;
  __asm__ volatile("mrs %0, fpcr" : "=r"(state));
  return state;
}
static inline void set_float_state(uint64_t state) { __asm__ volatile("msr fpcr, %0" : : "r"(state)); }
#endif

static inline uint64_t float_mode(void) { return float_state() & ~(uint64_t)EXCEPTION_FLAGS; }

/* Returns the mode before. A write can drain the pipeline, so it is made only for a change, and keeps the flags. */
static inline uint64_t switch_float_mode(uint64_t mode) {
  uint64_t state = float_state(), flags = state & EXCEPTION_FLAGS;
  if (state != (mode | flags)) set_float_state(mode | flags);
  return state ^ flags;
}

#endif
