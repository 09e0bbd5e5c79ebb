// The emulated device. Each CUDA thread is a fiber, and each warp runs as far as it can before the next one starts,
// which is the worst case for a missing barrier. The order of the warps and lanes turns round from block to block.
#include "device.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

std::map<uintptr_t, size_t> allocations;
std::string fault_message;

namespace {

enum State { READY, AT_WARP, AT_BARRIER, DONE };
struct Copy { void* to; const void* from; size_t size, zeros; };

struct Thread {
  jmp_buf resume;  // swapcontext would make a system call at every switch.
  bool exists;
  State state;
  unsigned mask;
  Collective collective;
  void* operands;
  std::vector<Copy> issued;
  std::deque<std::vector<Copy>> committed;
};

Thread threads[1024];
alignas(64) char stacks[1024][256 << 10];
alignas(1024) unsigned char shared[MOST_SHARED_BYTES];
size_t shared_size;
jmp_buf scheduler, abandon;
const Kernel* kernel;
void** arguments;
int current, votes, counted_votes;
Fault fault_code;
bool backwards;

bool within(uintptr_t address, size_t size, const void* start, size_t length) {
  return address - uintptr_t(start) < length && address - uintptr_t(start) + size <= length;
}

bool is_shared(uintptr_t address, size_t size) {
  return within(address, size, shared, shared_size) ||
         within(address, size, kernel->shared, kernel->shared_end - kernel->shared);
}

void pause(State state) {
  threads[current].state = state;
  if (!_setjmp(threads[current].resume)) _longjmp(scheduler, 1);
}

void live() {
  for (;; pause(DONE)) kernel->run(arguments);
}

void step(int index) {
  current = index;
  threadIdx = {index % blockDim.x, index / blockDim.x % blockDim.y, index / blockDim.x / blockDim.y};
  if (_setjmp(scheduler)) return;
  if (threads[index].exists) _longjmp(threads[index].resume, 1);
  threads[index].exists = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[index], 0, sizeof stacks[index]};
  makecontext(&context, live, 0);
  setcontext(&context);
}

// Run the collective that `first` waits at, if all the lanes that it names have come to it or have ended.
bool release(Thread* warp, int size, Thread& first) {
  void* operands[32] = {};
  for (int lane = 0; lane < size; lane++) {
    Thread& each = warp[lane];
    if (!(first.mask >> lane & 1) || each.state == DONE) continue;
    if (each.state != AT_WARP || each.mask != first.mask || each.collective != first.collective) return false;
    operands[lane] = each.operands;
  }
  if (first.collective) first.collective(operands);
  for (int lane = 0; lane < size; lane++)
    if (first.mask >> lane & 1 && warp[lane].state == AT_WARP) warp[lane].state = READY;
  return true;
}

void run_warp(int start, int size) {
  Thread* warp = threads + start;
  for (bool waiting = true; waiting;) {
    for (int turn = 0; turn < size; turn++)
      if (int lane = backwards ? size - 1 - turn : turn; warp[lane].state == READY) step(start + lane);
    bool released = waiting = false;
    for (int lane = 0; lane < size; lane++)
      if (warp[lane].state == AT_WARP) waiting = true, released |= release(warp, size, warp[lane]);
    if (waiting && !released) fault(ILLEGAL_INSTRUCTION, "the lanes of a warp wait at different places");
  }
}

void run_block(int size) {
  memset(shared, 0xff, shared_size);
  memset(kernel->shared, 0xff, kernel->shared_end - kernel->shared);
  for (int index = 0; index < size; index++) {
    threads[index].state = READY;
    threads[index].issued.clear();
    threads[index].committed.clear();
  }
  backwards = !backwards;
  for (int warps = (size + 31) / 32, waiting = size; waiting;) {
    votes = waiting = 0;
    for (int turn = 0; turn < warps; turn++) {
      int start = 32 * (backwards ? warps - 1 - turn : turn);
      run_warp(start, std::min(32, size - start));
    }
    counted_votes = votes;
    for (int index = 0; index < size; index++)
      if (threads[index].state == AT_BARRIER) threads[index].state = READY, waiting++;
    if (waiting && waiting < size) fault(LAUNCH_FAILED, "only some threads of a block reach a barrier");
  }
}

}  // namespace

bool is_device_memory(uintptr_t address, size_t size) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return false;
  auto [start, length] = *--after;
  return within(address, size, reinterpret_cast<void*>(start), length);
}

int run_grid(const Kernel& launched, dim3 grid, dim3 block, size_t shared_bytes, void** values) {
  kernel = &launched, gridDim = grid, blockDim = block, shared_size = shared_bytes, arguments = values;
  if (_setjmp(abandon)) {
    for (Thread& thread : threads) thread.exists = false;
    return fault_code;
  }
  for (blockIdx.z = 0; blockIdx.z < grid.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(block.x * block.y * block.z);
  return 0;
}

void fault(Fault code, const char* why) {
  fault_code = code;
  fault_message = why + (" in thread " + std::to_string(current)) + " of block " + std::to_string(blockIdx.x);
  _longjmp(abandon, 1);
}

void check_access(const void* pointer, size_t size) {
  auto address = uintptr_t(pointer);
  if (within(address, size, stacks, sizeof stacks) || is_shared(address, size)) return;
  if (within(address, size, kernel->image, kernel->image_end - kernel->image)) return;
  for (dim3* index : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (within(address, size, index, sizeof *index)) return;
  if (!is_device_memory(address, size)) fault(ILLEGAL_ADDRESS, "an access out of bounds");
}

unsigned char* dynamic_shared() { return shared; }
int lane() { return current % 32; }

int barrier(int vote) {
  votes += vote != 0;
  pause(AT_BARRIER);
  return counted_votes;
}

void meet(unsigned mask, Collective run, void* operands) {
  if (!(mask >> lane() & 1)) fault(ILLEGAL_INSTRUCTION, "a lane is not in its own mask");
  Thread& thread = threads[current];
  thread.mask = mask, thread.collective = run, thread.operands = operands;
  pause(AT_WARP);
}

void copy_later(void* to, const void* from, size_t size, size_t zeros) {
  if (size != 4 && size != 8 && size != 16) fault(ILLEGAL_INSTRUCTION, "cp.async copies 4, 8 or 16 bytes");
  if (uintptr_t(to) % size || uintptr_t(from) % size) fault(MISALIGNED_ADDRESS, "a misaligned cp.async");
  if (!is_shared(uintptr_t(to), size) || (zeros < size && !is_device_memory(uintptr_t(from), size - zeros)))
    fault(ILLEGAL_ADDRESS, "a cp.async out of bounds");
  memset(to, 0xff, size);
  threads[current].issued.push_back({to, from, size, zeros});
}

void commit_copies() {
  threads[current].committed.emplace_back().swap(threads[current].issued);
}

void wait_for_copies(size_t groups_left) {
  for (auto& groups = threads[current].committed; groups.size() > groups_left; groups.pop_front())
    for (auto [to, from, size, zeros] : groups.front()) memcpy(memset(to, 0, size), from, size - zeros);
}

}  // namespace emulator

// Images are built with the compiler's address and alignment sanitizers, which call these.
extern "C" {
#define CHECKS(size)                                                                            \
  void __asan_load##size##_noabort(void* address) { emulator::check_access(address, size); }   \
  void __asan_store##size##_noabort(void* address) { emulator::check_access(address, size); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __asan_loadN_noabort(void* address, size_t size) { emulator::check_access(address, size); }
void __asan_storeN_noabort(void* address, size_t size) { emulator::check_access(address, size); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}
void __ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  emulator::fault(emulator::MISALIGNED_ADDRESS, "a misaligned access");
}
}
