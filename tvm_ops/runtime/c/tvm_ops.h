/* The C interface of an artifact. */
#ifndef TVM_OPS_H
#define TVM_OPS_H

#include <stddef.h>
#include <stdint.h>

#define TVM_OPS_API __attribute__((visibility("default")))

/* The memory that one call at a time runs in. Make one for each thread that calls the model. */
typedef struct tvm_ops_context tvm_ops_context;

/* Threads that several artifacts can share. */
typedef struct tvm_ops_pool tvm_ops_pool;

/* A field that is 0 takes its default. Fields are only ever added at the end. */
typedef struct {
  size_t size;              /* sizeof(tvm_ops_options) */
  int64_t threads;          /* The most that one call uses. */
  const void *weights;      /* A copy of the library's weights to use in their place. */
  const tvm_ops_pool *pool; /* Another artifact's threads. That artifact must stay loaded. */
} tvm_ops_options;

/* NULL if memory is short. If this CPU can't run the model, the context's error says so. `options` may be NULL. */
TVM_OPS_API tvm_ops_context *tvm_ops_create(const tvm_ops_options *options);
TVM_OPS_API void tvm_ops_free(tvm_ops_context *context);

/* Why the last call failed, or an empty string. */
TVM_OPS_API const char *tvm_ops_error(const tvm_ops_context *context);

/* Set the inputs' shapes: all dimensions of the first input, then of the second, and so on. 0 on success. */
TVM_OPS_API int tvm_ops_prepare(tvm_ops_context *context, const int64_t *input_dims);

/* An output's dimensions. Those of one that depends on data are -1 until the model has run. */
TVM_OPS_API const int64_t *tvm_ops_output_shape(const tvm_ops_context *context, int output);

/* Run on dense, row-major tensors that don't overlap: the inputs, then the outputs. 0 on success.
 * The entry of an output that depends on data is ignored: fetch it with tvm_ops_copy_output. */
TVM_OPS_API int tvm_ops_invoke(tvm_ops_context *context, void *const *tensors);
TVM_OPS_API void tvm_ops_copy_output(const tvm_ops_context *context, int output, void *destination);

/* From now on add each kernel's time to its entry of `seconds`, or stop if that is NULL. */
TVM_OPS_API void tvm_ops_time_kernels(tvm_ops_context *context, double *seconds);

/* As many threads as the CPU affinity and the container's quota allow. */
TVM_OPS_API int tvm_ops_default_threads(void);
TVM_OPS_API const tvm_ops_pool *tvm_ops_own_pool(void);

#endif
