// cp.async. A copy's destination holds NaN from when it is issued until its thread has waited for it.
#pragma once
inline void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zeros = 0) {
  emulator::copy_later(to, from, size, zeros);
}
inline void __pipeline_commit() { emulator::commit_copies(); }
inline void __pipeline_wait_prior(size_t groups_left) { emulator::wait_for_copies(groups_left); }
