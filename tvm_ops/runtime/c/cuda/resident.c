/* The driver, the choice of a GPU, and what is put there once: the kernels and the weights. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "gpu.h"

static pthread_mutex_t resident_lock = PTHREAD_MUTEX_INITIALIZER;

#define UNSUPPORTED(context, ...) (tvm_ops_refuse(context, TVM_OPS_UNSUPPORTED, __VA_ARGS__), -1)

static const char *error_name(CUresult result) {
  const char *name;
  return driver.cuGetErrorName(result, &name) ? "an unknown error" : name;
}

static int check_driver(tvm_ops_context *context, const char *function, CUresult result) {
  if (!result) return 0;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    tvm_ops_refuse(context, TVM_OPS_OUT_OF_MEMORY,
                   "there is not enough memory on the GPU (%s); free some, or use smaller inputs", function);
  else
    tvm_ops_refuse(context, TVM_OPS_DEVICE_FAILED, "CUDA's %s failed with %s (%u)", function, error_name(result), result);
  return -1;
}

/* The library is never closed: it has threads of its own. */
static int open_driver(tvm_ops_context *context) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library)
    return UNSUPPORTED(context, "the model was compiled for %s, and NVIDIA's driver cannot be loaded (%s); install it, "
                       "or compile the model for a CPU", context->program->target, dlerror());
#define FIND(name, ...)                          \
  if (!(driver.name = dlsym(library, #name)))    \
    return UNSUPPORTED(context, "NVIDIA's driver is too old: it lacks %s; upgrade it", #name);
  DRIVER_FUNCTIONS(FIND)
  CUresult result = driver.cuInit(0);
  if (!result) return 0;
  return UNSUPPORTED(context, "the model was compiled for %s, and %s (%s); check nvidia-smi and CUDA_VISIBLE_DEVICES, "
                     "or compile the model for a CPU", context->program->target,
                     result == CUDA_ERROR_NO_DEVICE ? "there is no GPU" : "NVIDIA's driver cannot start",
                     error_name(result));
}

/* The calling thread's current GPU, or the first if it has none. */
static int choose_gpu(tvm_ops_context *context) {
  CUdevice *device = &resident.device;
  int major, minor;
  if ((driver.cuCtxGetDevice(device) && CALL(context, cuDeviceGet, device, 0)) ||
      CALL(context, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, *device) ||
      CALL(context, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, *device))
    return -1;
  if (10 * major + minor < tvm_ops_gpu.capability)
    return UNSUPPORTED(context, "the model was compiled for %s, and this GPU has compute capability %d.%d; compile it "
                       "for an older GPU or for a CPU", context->program->target, major, minor);
  CUcontext primary;
  if (CALL(context, cuDevicePrimaryCtxRetain, &primary, *device)) return -1;
  resident.primary = primary;
  return 0;
}

static int load_kernels(tvm_ops_context *context) {
  resident.modules = calloc(tvm_ops_gpu.image_count + 1, sizeof *resident.modules);
  resident.functions = calloc(tvm_ops_gpu.kernel_count + 1, sizeof *resident.functions);
  if (!resident.modules || !resident.functions) return out_of_host_memory(context);
  for (size_t image = 0; image < tvm_ops_gpu.image_count; image++)
    if (CALL(context, cuModuleLoadData, &resident.modules[image], tvm_ops_images[image])) return -1;
  for (size_t index = 0; index < tvm_ops_gpu.kernel_count; index++) {
    const tvm_ops_gpu_kernel *kernel = &tvm_ops_gpu.kernels[index];
    CUfunction *function = &resident.functions[index];
    if (CALL(context, cuModuleGetFunction, function, resident.modules[kernel->image], kernel->name) ||
        CALL(context, cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             kernel->shared_bytes))
      return -1;
  }
  return 0;
}

static int upload_weights(tvm_ops_context *context) {
  const size_t bytes = tvm_ops_gpu.weights_bytes;
  if (!bytes) return 0;
  return -(CALL(context, cuMemAlloc_v2, &resident.weights, bytes) ||
           CALL(context, cuMemcpyHtoDAsync_v2, resident.weights, context->options.weights, bytes, NULL) ||
           CALL(context, cuStreamSynchronize, NULL));
}

/* A failure here has nobody to be reported to, and the rest must still be freed. */
static void evict(void) {
  CUcontext left;
  if (resident.primary && !driver.cuCtxPushCurrent_v2(resident.primary)) {
    if (resident.weights) driver.cuMemFree_v2(resident.weights);
    for (CUmodule *module = resident.modules; module && *module; module++) driver.cuModuleUnload(*module);
    driver.cuCtxPopCurrent_v2(&left);
  }
  if (resident.primary) driver.cuDevicePrimaryCtxRelease_v2(resident.device);
  free(resident.modules);
  free(resident.functions);
  resident = (__typeof__(resident)){0};
}

static int join_residents(tvm_ops_context *context) {
  pthread_mutex_lock(&resident_lock);
  int failed = !resident.users && (open_driver(context) || choose_gpu(context) || enter(context) ||
                                   leave(context, load_kernels(context) || upload_weights(context)));
  if (failed) evict();
  resident.users += context->queue->is_user = !failed;
  pthread_mutex_unlock(&resident_lock);
  return -failed;
}

static void leave_residents(tvm_ops_context *context) {
  pthread_mutex_lock(&resident_lock);
  if (context->queue->is_user && !--resident.users) evict();
  pthread_mutex_unlock(&resident_lock);
}
