/* What the files of the GPU's runtime share. Functions that return int give -1 after an error. */
#ifndef TVM_OPS_CUDA_GPU_H
#define TVM_OPS_CUDA_GPU_H

#include "../runtime.h"
#include "driver.h"
#include "launch.h"

#define CONSTANT(name, value) name = value,
enum { DRIVER_CONSTANTS(CONSTANT) };

#define POINTER(name, ...) CUresult (*name)(__VA_ARGS__);
static struct {
  DRIVER_FUNCTIONS(POINTER)
} driver;

/* What all contexts use, from the creation of the first to the end of the last. */
static struct {
  size_t users;
  CUdevice device;
  CUcontext primary;
  CUmodule *modules;
  CUfunction *functions;
  CUdeviceptr weights;
} resident;

enum { MOST_GRAPHS = 8 };

/* A graph holds its kernels' arguments, so it serves one set of sizes and addresses: its key. */
typedef struct {
  int64_t *key;
  int is_seen;
  CUgraphExec graph;
} recording;

struct tvm_ops_queue {
  int is_user; /* Whether it counts among the users of `resident`. */
  CUstream own, stream;
  CUevent done; /* The end of the last call, which the next waits for, on whichever stream it runs. */
  int is_callers_memory;
  volatile int32_t *statuses; /* By launch. In the host's memory, so that a call that succeeds copies nothing. */
  CUdeviceptr statuses_on_gpu;
  block *staging; /* By port, for a caller whose tensors are on the host. */
  char **tensors, *fetched;
  recording recordings[MOST_GRAPHS];
  size_t oldest;
};

static int check_driver(tvm_ops_context *context, const char *function, CUresult result);

#define CALL(context, function, ...) check_driver(context, #function, driver.function(__VA_ARGS__))

static int join_residents(tvm_ops_context *context);
static void leave_residents(tvm_ops_context *context);

static int run_or_replay(tvm_ops_context *context);
static int forget_recordings(tvm_ops_context *context);

static inline size_t port_count(void) { return tvm_ops_library.inputs + tvm_ops_library.outputs; }

/* The inputs' dims, and then the tensors' addresses. */
static inline size_t key_length(void) { return tvm_ops_library.first_dims[tvm_ops_library.inputs] + port_count(); }

static inline int out_of_host_memory(tvm_ops_context *context) {
  tvm_ops_refuse(context, TVM_OPS_OUT_OF_MEMORY, "there is not enough memory on the host");
  return -1;
}

/* The primary context is the one that PyTorch and CuPy use. The calling thread gets its own back afterwards. */
static inline int enter(tvm_ops_context *context) { return CALL(context, cuCtxPushCurrent_v2, resident.primary); }

static inline int leave(tvm_ops_context *context, int result) {
  CUcontext left;
  CUresult popped = driver.cuCtxPopCurrent_v2(&left);
  return result ? result : check_driver(context, "cuCtxPopCurrent_v2", popped);
}

#endif
