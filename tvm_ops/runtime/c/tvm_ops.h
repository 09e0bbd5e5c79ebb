/* The C interface of a library that tvm-ops has compiled. It is C99 and C++11.
 *
 * A structure that starts with its size only ever grows at the end, and the others never change. So a program and a
 * library of any two releases work together. */
#ifndef TVM_OPS_H
#define TVM_OPS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TVM_OPS_API __attribute__((visibility("default")))

/* It goes up with each release that adds to this file. */
#define TVM_OPS_VERSION 1

/* Whether the library knows a field of one of its structures. Every library knows those of version 1. */
#define TVM_OPS_HAS(pointer, field) \
  ((size_t)((const char *)&(pointer)->field - (const char *)(pointer)) < (pointer)->size)

/* Any status but TVM_OPS_OK is a failure. Later releases may add more. */
typedef int32_t tvm_ops_status;
enum {
  TVM_OPS_OK = 0,
  TVM_OPS_BAD_CALL = 1,  /* A NULL, a wrong count or index, an unfit buffer, or calls in the wrong order. */
  TVM_OPS_BAD_INPUT = 2, /* The model cannot take these shapes or elements. */
  TVM_OPS_OUT_OF_MEMORY = 3,
  TVM_OPS_UNSUPPORTED = 4,  /* This machine runs none of the library's targets, or the library lacks an option. */
  TVM_OPS_DEVICE_FAILED = 5 /* A call of the GPU's driver failed. */
};

/* The memory that one call at a time runs in. Make one for each thread that calls the model. */
typedef struct tvm_ops_context tvm_ops_context;

/* Worker threads, which several libraries can share. */
typedef struct tvm_ops_pool tvm_ops_pool;

typedef struct {
  size_t rank;
  const int64_t *dims; /* -1 stands for a size that is not known yet. */
} tvm_ops_shape;

/* A tensor's elements: dense, row-major, and aligned to the size of one. An input's are never written. */
typedef struct {
  void *data;
  size_t bytes; /* The room at `data`, which may be more than the tensor takes. */
} tvm_ops_buffer;

/* An input or an output. */
typedef struct {
  size_t size;
  const char *name;
  const char *dtype; /* As NumPy names it. */
  size_t element_bytes;
  tvm_ops_shape shape;
  const char *const *dim_names; /* For each axis, the name of its open dimension, or NULL. */
  int32_t dlpack_code;          /* The element type's DLDataTypeCode. */
  int32_t is_deferred;          /* Whether it is an output whose shape depends on the inputs' elements. */
} tvm_ops_port;

typedef struct {
  size_t size;
  const char *name;           /* Its symbol, which nodes that do the same work share. */
  const char *node;           /* The node that it computes. */
  const char *implementation; /* With the values of its knobs. */
} tvm_ops_kernel_info;

/* A field that is 0 takes its default. A library refuses one that it does not know, unless that is 0. */
typedef struct {
  size_t size;              /* sizeof(tvm_ops_options) */
  size_t threads;           /* The most that one call uses. */
  const tvm_ops_pool *pool; /* Another library's `pool`. That library must stay loaded while this context is used. */
  const void *weights;      /* A copy of the library's weights, aligned to 64 bytes, to use in their place. */
} tvm_ops_options;

/* The descriptor. It and all that it points to last while the library is loaded. */
typedef struct {
  size_t size;
  size_t version;     /* The library's TVM_OPS_VERSION. */
  const char *target; /* The best of the library's targets that this CPU runs, or NULL if it runs none. */
  const tvm_ops_pool *pool;
  size_t input_count, output_count, kernel_count;

  /* NULL if the index is out of range. */
  const tvm_ops_port *(*input)(size_t index);
  const tvm_ops_port *(*output)(size_t index);
  const tvm_ops_kernel_info *(*kernel)(size_t index);

  /* As many as the CPU affinity and the container's quota allow. */
  size_t (*default_threads)(void);

  /* `options` may be NULL. After a failure too, pass `*context` to `error` for the cause and then to `destroy`. */
  tvm_ops_status (*create)(const tvm_ops_options *options, tvm_ops_context **context);
  void (*destroy)(tvm_ops_context *context);

  /* Why the last call with this context failed, or an empty string. It is never NULL, and lasts until the next call. */
  const char *(*error)(const tvm_ops_context *context);

  /* Sets the shape of each input, for all later calls. */
  tvm_ops_status (*prepare)(tvm_ops_context *context, const tvm_ops_shape *shapes, size_t count);

  /* The dims are the context's, and change with it. Those of a deferred output are -1 until the model has run. */
  tvm_ops_status (*output_shape)(tvm_ops_context *context, size_t index, tvm_ops_shape *shape);

  /* Runs the model. The buffers are the inputs and then the outputs, and an output overlaps no other. That of a
   * deferred output is ignored: its elements stay in the context, for `copy_output`, until the next run. */
  tvm_ops_status (*invoke)(tvm_ops_context *context, const tvm_ops_buffer *buffers, size_t count);
  tvm_ops_status (*copy_output)(tvm_ops_context *context, size_t index, void *data, size_t bytes);

  /* From now on, adds each kernel's time to its entry of `seconds`. NULL and 0 stop that. */
  tvm_ops_status (*time_kernels)(tvm_ops_context *context, double *seconds, size_t count);

  /* The rest are NULL unless the target is a GPU. There `invoke` copies its buffers in and out, and waits. */

  /* While a context exists, the number of its GPU: the current one of the thread that created the first, or 0. */
  int32_t (*gpu)(void);

  /* Like `invoke`, but the buffers are on the GPU, as is that of a later `copy_output`. It queues the work on a
   * CUstream and returns. A check of the elements that fails is reported by `wait`, or else by a later call. */
  tvm_ops_status (*invoke_on_stream)(tvm_ops_context *context, const tvm_ops_buffer *buffers, size_t count,
                                     void *stream);
  tvm_ops_status (*wait)(tvm_ops_context *context);
} tvm_ops_model;

/* Every library exports this, for dlsym. A program that links several calls the function in each one's header. */
TVM_OPS_API const tvm_ops_model *tvm_ops_get_model(void);

#ifdef __cplusplus
}
#endif

#endif
