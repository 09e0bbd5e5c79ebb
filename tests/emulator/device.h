// What the stand-in driver asks of the emulated device.
#pragma once
#include <map>
#include <string>

#include "include/machine.h"

namespace emulator {

constexpr size_t MOST_SHARED_BYTES = 227 << 10;

extern std::map<uintptr_t, size_t> allocations;
extern std::string fault_message;

bool is_device_memory(uintptr_t address, size_t size);
int run_grid(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes, void** arguments);  // A Fault, or 0.

}  // namespace emulator
