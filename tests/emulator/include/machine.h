// What a kernel's image and the stand-in driver know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct dim3 { unsigned x, y, z; };
extern "C" dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

enum Fault { ILLEGAL_ADDRESS = 700, ILLEGAL_INSTRUCTION = 715, MISALIGNED_ADDRESS = 716, LAUNCH_FAILED = 719 };

struct Kernel {
  void (*run)(void** arguments);
  int argument_count;
  const size_t* argument_sizes;
  int most_threads;
  char *image, *image_end;
  char *shared, *shared_end;  // The static shared memory of the whole image.
};

// Runs once for a warp, given each lane's operands, or null for a lane that takes no part.
using Collective = void (*)(void** lanes);

[[noreturn]] void fault(Fault code, const char* why);
void check_access(const void* address, size_t size);
unsigned char* dynamic_shared();
int lane();
int barrier(int vote);  // Returns how many threads voted.
void meet(unsigned mask, Collective run, void* operands);
void copy_later(void* to, const void* from, size_t size, size_t zeros);
void commit_copies();
void wait_for_copies(size_t groups_left);

}  // namespace emulator
