// A stand-in for libcuda.so.1. Work on a stream is done at once, unless the stream is being captured into a graph.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <mutex>
#include <vector>

#include "device.h"

using namespace emulator;

namespace {

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
       INVALID_CONTEXT = 201, NO_BINARY_FOR_GPU = 209, ILLEGAL_STATE = 401, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900 };

using Work = std::function<int()>;
using Graph = std::vector<Work>;
struct Function { const Kernel* kernel; size_t most_shared = 48 << 10; };
struct Module { void* library; std::map<std::string, Function> functions; };
struct Image { char magic[8]; uint32_t capability, size; };  // A shared library follows.

std::recursive_mutex lock;
std::map<std::string, int> calls, failures;
std::map<void*, Graph> captures;
thread_local std::vector<void*> contexts;
bool initialized;
int capability = 90, sticky_fault, primary_context;
void* last_stream;

enum Need { NOTHING, DRIVER, CONTEXT };

int enter(std::string name, Need need) {
  name = name.substr(0, name.find("_v"));
  calls[name]++;
  if (failures[name]) return failures[name];
  if (need != NOTHING && !initialized) return NOT_INITIALIZED;
  if (need == CONTEXT && (contexts.empty() || !contexts.back())) return INVALID_CONTEXT;
  return need == CONTEXT ? sticky_fault : 0;
}

int submit(void* stream, Work work) {
  last_stream = stream;
  if (!captures.count(stream)) return work();
  captures[stream].push_back(work);
  return 0;
}

int copy(void* stream, uintptr_t to, uintptr_t from, size_t size, bool to_device, bool from_device) {
  if (size && (to_device != is_device_memory(to, size) || from_device != is_device_memory(from, size))) return INVALID_VALUE;
  return submit(stream, [=] { return memmove((void*)to, (void*)from, size), 0; });
}

template <class T> int fill(void* stream, uintptr_t to, T value, size_t count) {
  if (count && !is_device_memory(to, count * sizeof(T))) return INVALID_VALUE;
  return submit(stream, [=] { return std::fill_n((T*)to, count, value), 0; });
}

const char* name_of(int status) {
  switch (status) {
    case 0: return "CUDA_SUCCESS";
    case INVALID_VALUE: return "CUDA_ERROR_INVALID_VALUE";
    case OUT_OF_MEMORY: return "CUDA_ERROR_OUT_OF_MEMORY";
    case 100: return "CUDA_ERROR_NO_DEVICE";
    case INVALID_IMAGE: return "CUDA_ERROR_INVALID_IMAGE";
    case INVALID_CONTEXT: return "CUDA_ERROR_INVALID_CONTEXT";
    case NO_BINARY_FOR_GPU: return "CUDA_ERROR_NO_BINARY_FOR_GPU";
    case NOT_FOUND: return "CUDA_ERROR_NOT_FOUND";
    case CAPTURE_UNSUPPORTED: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case ILLEGAL_ADDRESS: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case ILLEGAL_INSTRUCTION: return "CUDA_ERROR_ILLEGAL_INSTRUCTION";
    case MISALIGNED_ADDRESS: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case LAUNCH_FAILED: return "CUDA_ERROR_LAUNCH_FAILED";
    default: return "CUDA_ERROR_UNKNOWN";
  }
}

}  // namespace

#define API(need, name, parameters, ...)                \
  extern "C" int name parameters {                      \
    std::lock_guard guard(lock);                        \
    if (int status = enter(#name, need)) return status; \
    __VA_ARGS__;                                        \
    return 0;                                           \
  }

API(NOTHING, cuInit, (unsigned), initialized = true)
API(NOTHING, cuDriverGetVersion, (int* version), *version = 13000)
API(NOTHING, cuGetErrorName, (int status, const char** text), *text = name_of(status))
API(NOTHING, cuGetErrorString, (int status, const char** text),
    *text = status == sticky_fault ? fault_message.c_str() : status == OUT_OF_MEMORY ? "out of memory" : name_of(status))

API(DRIVER, cuDeviceGetCount, (int* count), *count = 1)
API(DRIVER, cuDeviceGet, (int* device, int ordinal), if (ordinal) return INVALID_DEVICE; *device = 0)
API(DRIVER, cuDeviceGetName, (char* name, int size, int), strncpy(name, "emulator", size))
API(DRIVER, cuDeviceGetAttribute, (int* value, int attribute, int),
    std::map<int, int> known{{16, 132}, {75, capability / 10}, {76, capability % 10}, {97, MOST_SHARED_BYTES}};
    if (!known.count(attribute)) return INVALID_VALUE;
    *value = known[attribute])
API(DRIVER, cuDevicePrimaryCtxRetain, (void** context, int), *context = &primary_context)
API(DRIVER, cuDevicePrimaryCtxRelease_v2, (int))
API(DRIVER, cuCtxPushCurrent_v2, (void* context), contexts.push_back(context))
API(CONTEXT, cuCtxGetDevice, (int* device), *device = 0)
API(DRIVER, cuCtxPopCurrent_v2, (void** context),
    if (contexts.empty()) return INVALID_CONTEXT;
    if (context) *context = contexts.back();
    contexts.pop_back())
API(DRIVER, cuCtxGetCurrent, (void** context), *context = contexts.empty() ? nullptr : contexts.back())
API(DRIVER, cuCtxSetCurrent, (void* context), contexts.assign(1, context))
API(CONTEXT, cuCtxSynchronize, ())

API(CONTEXT, cuModuleLoadData, (Module** module, const char* bytes),
    Image image;
    memcpy(&image, bytes, sizeof image);
    if (memcmp(image.magic, "EMULATED", 8)) return INVALID_IMAGE;
    if (int(image.capability) > capability) return NO_BINARY_FOR_GPU;
    char path[] = "/tmp/emulated-module-XXXXXX";
    int file = mkstemp(path);
    void* library = write(file, bytes + sizeof image, image.size) == image.size ? dlopen(path, RTLD_NOW) : nullptr;
    close(file), unlink(path);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), INVALID_IMAGE;
    *module = new Module{library})
API(CONTEXT, cuModuleUnload, (Module* module), dlclose(module->library); delete module)
API(CONTEXT, cuModuleGetFunction, (Function** function, Module* module, const char* name),
    auto* kernel = static_cast<Kernel*>(dlsym(module->library, ("emulated_" + std::string(name)).c_str()));
    if (!kernel) return NOT_FOUND;
    *function = &module->functions.try_emplace(name, Function{kernel}).first->second)
API(CONTEXT, cuFuncSetAttribute, (Function* function, int attribute, int value),
    if (attribute != 8 || size_t(value) > (capability < 90 ? 163 << 10 : MOST_SHARED_BYTES)) return INVALID_VALUE;
    function->most_shared = value)

API(CONTEXT, cuMemAlloc_v2, (uintptr_t* address, size_t size),
    void* memory;
    if (!size) return INVALID_VALUE;
    if (size > size_t(4) << 30 || posix_memalign(&memory, 256, size)) return OUT_OF_MEMORY;
    allocations[*address = uintptr_t(memset(memory, 0xff, size))] = size)
API(CONTEXT, cuMemFree_v2, (uintptr_t address), if (!allocations.erase(address)) return INVALID_VALUE; free((void*)address))
API(CONTEXT, cuMemGetInfo_v2, (size_t* available, size_t* total), *available = *total = size_t(4) << 30)
API(CONTEXT, cuMemHostAlloc, (void** memory, size_t size, unsigned),
    if (!size) return INVALID_VALUE;
    allocations[uintptr_t(*memory = memset(malloc(size), 0xff, size))] = size)
API(CONTEXT, cuMemHostGetDevicePointer_v2, (uintptr_t* address, void* memory, unsigned), *address = uintptr_t(memory))
API(CONTEXT, cuMemFreeHost, (void* memory), if (!allocations.erase(uintptr_t(memory))) return INVALID_VALUE; free(memory))
API(CONTEXT, cuMemcpyHtoD_v2, (uintptr_t to, uintptr_t from, size_t size), return copy(0, to, from, size, true, false))
API(CONTEXT, cuMemcpyDtoH_v2, (uintptr_t to, uintptr_t from, size_t size), return copy(0, to, from, size, false, true))
API(CONTEXT, cuMemcpyHtoDAsync_v2, (uintptr_t to, uintptr_t from, size_t size, void* stream),
    return copy(stream, to, from, size, true, false))
API(CONTEXT, cuMemcpyDtoHAsync_v2, (uintptr_t to, uintptr_t from, size_t size, void* stream),
    return copy(stream, to, from, size, false, true))
API(CONTEXT, cuMemcpyDtoDAsync_v2, (uintptr_t to, uintptr_t from, size_t size, void* stream),
    return copy(stream, to, from, size, true, true))
API(CONTEXT, cuMemsetD8Async, (uintptr_t to, uint8_t value, size_t count, void* stream), return fill(stream, to, value, count))
API(CONTEXT, cuMemsetD32Async, (uintptr_t to, uint32_t value, size_t count, void* stream), return fill(stream, to, value, count))

API(CONTEXT, cuStreamCreate, (char** stream, unsigned), *stream = new char)
API(CONTEXT, cuStreamDestroy_v2, (char* stream), delete stream)
API(CONTEXT, cuStreamSynchronize, (void* stream), if (captures.count(stream)) return CAPTURE_UNSUPPORTED)
API(CONTEXT, cuStreamWaitEvent, (void*, void*, unsigned))
API(CONTEXT, cuEventCreate, (char** event, unsigned), *event = new char)
API(CONTEXT, cuEventDestroy_v2, (char* event), delete event)
API(CONTEXT, cuEventRecord, (void*, void*))
API(CONTEXT, cuEventSynchronize, (void*))

API(CONTEXT, cuLaunchKernel, (Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                              unsigned bz, unsigned shared, void* stream, void** arguments, void**),
    const Kernel& kernel = *function->kernel;
    size_t threads = size_t(bx) * by * bz;
    if (!gx || !gy || !gz || gx > INT32_MAX || gy > 65535 || gz > 65535) return INVALID_VALUE;
    if (!threads || threads > size_t(kernel.most_threads) || bz > 64 || shared > function->most_shared) return INVALID_VALUE;
    std::vector<std::string> values;
    for (int i = 0; i < kernel.argument_count; i++) values.emplace_back((char*)arguments[i], kernel.argument_sizes[i]);
    return submit(stream, [=]() mutable {
      std::vector<void*> pointers;
      for (auto& value : values) pointers.push_back(value.data());
      return sticky_fault = run_grid(kernel, {gx, gy, gz}, {bx, by, bz}, shared, pointers.data());
    }))

API(CONTEXT, cuStreamIsCapturing, (void* stream, int* status), *status = captures.count(stream))
API(CONTEXT, cuStreamBeginCapture_v2, (void* stream, int),
    if (uintptr_t(stream) < 2) return CAPTURE_UNSUPPORTED;  // The legacy default stream.
    if (!captures.try_emplace(stream).second) return ILLEGAL_STATE)
API(CONTEXT, cuStreamEndCapture, (void* stream, Graph** graph),
    if (!captures.count(stream)) return ILLEGAL_STATE;
    *graph = new Graph(captures.extract(stream).mapped()))
API(CONTEXT, cuGraphInstantiateWithFlags, (Graph** executable, Graph* graph, unsigned long long), *executable = new Graph(*graph))
API(CONTEXT, cuGraphDestroy, (Graph* graph), delete graph)
API(CONTEXT, cuGraphExecDestroy, (Graph* executable), delete executable)
API(CONTEXT, cuGraphLaunch, (Graph* executable, void* stream),
    for (Work& work : *executable) if (int status = submit(stream, work)) return status)

extern "C" {
int emulator_calls(const char* name) { return calls[name]; }
void emulator_fail(const char* name, int status) { failures[name] = status; }
void emulator_set_capability(int value) { capability = value; }
size_t emulator_allocations() { return allocations.size(); }
size_t emulator_last_stream() { return uintptr_t(last_stream); }
void emulator_reset() { calls.clear(), failures.clear(), captures.clear(), sticky_fault = 0, capability = 90; }
}
