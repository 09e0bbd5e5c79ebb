/* The part of CUDA's driver API that the runtime calls. A test holds each declaration against cuda.h. */
#ifndef TVM_OPS_CUDA_DRIVER_H
#define TVM_OPS_CUDA_DRIVER_H

#include <stddef.h>

#ifndef CUDA_VERSION
typedef unsigned CUresult, CUdevice_attribute, CUfunction_attribute, CUstreamCaptureMode;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
#endif

#define DRIVER_CONSTANTS(X)                                \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                           \
  X(CUDA_ERROR_NO_DEVICE, 100)                             \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)      \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)      \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)    \
  X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                          \
  X(CU_STREAM_NON_BLOCKING, 1)                             \
  X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                \
  X(CU_EVENT_DISABLE_TIMING, 2)

/* By the names that the library exports. Each returns a CUresult. */
#define DRIVER_FUNCTIONS(X)                                                                                           \
  X(cuInit, unsigned)                                                                                                 \
  X(cuGetErrorName, CUresult, const char **)                                                                          \
  X(cuDeviceGet, CUdevice *, int)                                                                                     \
  X(cuDeviceGetAttribute, int *, CUdevice_attribute, CUdevice)                                                        \
  X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                                                  \
  X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                                           \
  X(cuCtxGetDevice, CUdevice *)                                                                                       \
  X(cuCtxPushCurrent_v2, CUcontext)                                                                                   \
  X(cuCtxPopCurrent_v2, CUcontext *)                                                                                  \
  X(cuModuleLoadData, CUmodule *, const void *)                                                                       \
  X(cuModuleUnload, CUmodule)                                                                                         \
  X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                                        \
  X(cuFuncSetAttribute, CUfunction, CUfunction_attribute, int)                                                        \
  X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                                             \
  X(cuMemFree_v2, CUdeviceptr)                                                                                        \
  X(cuMemHostAlloc, void **, size_t, unsigned)                                                                        \
  X(cuMemHostGetDevicePointer_v2, CUdeviceptr *, void *, unsigned)                                                    \
  X(cuMemFreeHost, void *)                                                                                            \
  X(cuMemcpyHtoDAsync_v2, CUdeviceptr, const void *, size_t, CUstream)                                                \
  X(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)                                                      \
  X(cuMemcpyDtoDAsync_v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                                 \
  X(cuStreamCreate, CUstream *, unsigned)                                                                             \
  X(cuStreamDestroy_v2, CUstream)                                                                                     \
  X(cuStreamSynchronize, CUstream)                                                                                    \
  X(cuStreamWaitEvent, CUstream, CUevent, unsigned)                                                                   \
  X(cuStreamBeginCapture_v2, CUstream, CUstreamCaptureMode)                                                           \
  X(cuStreamEndCapture, CUstream, CUgraph *)                                                                          \
  X(cuEventCreate, CUevent *, unsigned)                                                                               \
  X(cuEventRecord, CUevent, CUstream)                                                                                 \
  X(cuEventSynchronize, CUevent)                                                                                      \
  X(cuEventDestroy_v2, CUevent)                                                                                       \
  X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                                          \
  X(cuGraphLaunch, CUgraphExec, CUstream)                                                                             \
  X(cuGraphDestroy, CUgraph)                                                                                          \
  X(cuGraphExecDestroy, CUgraphExec)                                                                                  \
  X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, void **, \
    void **)

#endif
