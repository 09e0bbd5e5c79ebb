/* What the generated entry point of a GPU's program and the runtime know of each other. */
#ifndef TVM_OPS_CUDA_LAUNCH_H
#define TVM_OPS_CUDA_LAUNCH_H

#include "../model.h"

typedef struct {
  const char *name;
  int image, threads, shared_bytes;
} tvm_ops_gpu_kernel;

typedef struct {
  int kernel;
  const char *const *complaints; /* A check that fails sets the launch's status to 1 + the index of one. */
} tvm_ops_gpu_launch;

typedef struct {
  int capability;
  int64_t weights_bytes;
  int is_replayable; /* Whether the launches follow from the inputs' shapes alone. */
  size_t image_count, kernel_count;
  const tvm_ops_gpu_kernel *kernels;
  const tvm_ops_gpu_launch *launches;
} tvm_ops_gpu_program;

extern const tvm_ops_gpu_program tvm_ops_gpu;
extern const void *const tvm_ops_images[];
extern const tvm_ops_device tvm_ops_cuda;

/* Queues a launch. Returns -1 after an error. */
int tvm_ops_enqueue(tvm_ops_context *context, int number, int64_t *arguments, int count, int64_t blocks);

/* Waits for what is queued, and returns a copy in the host's memory that lasts until the next. NULL after an error. */
char *tvm_ops_fetch(tvm_ops_context *context, const char *data, int64_t bytes);

#endif
