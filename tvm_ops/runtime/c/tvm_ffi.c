/* The model as the TVM-FFI function `main(inputs..., outputs...)`. */
#include <stdatomic.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#include "runtime.h"

/* Only a process that has loaded TVM-FFI calls into this file, and others must be able to load the library too. */
#pragma weak TVMFFIErrorSetRaisedFromCStr

enum { MOST_IDLE_CONTEXTS = 64 };
static tvm_ops_context *_Atomic idle_contexts[MOST_IDLE_CONTEXTS];

static tvm_ops_context *take_context(void) {
  for (int index = 0; index < MOST_IDLE_CONTEXTS; index++) {
    tvm_ops_context *context = atomic_exchange(&idle_contexts[index], NULL);
    if (context) return context;
  }
  return tvm_ops_create(NULL);
}

static void return_context(tvm_ops_context *context) {
  for (int index = 0; context && index < MOST_IDLE_CONTEXTS; index++)
    context = atomic_exchange(&idle_contexts[index], context);
  tvm_ops_free(context);
}

__attribute__((destructor)) static void free_idle_contexts(void) {
  for (int index = 0; index < MOST_IDLE_CONTEXTS; index++) tvm_ops_free(atomic_exchange(&idle_contexts[index], NULL));
}

static const DLTensor *as_tensor(const TVMFFIAny *argument) {
  if (argument->type_index == kTVMFFITensor) return (const DLTensor *)((const TVMFFIObject *)argument->v_obj + 1);
  return argument->type_index == kTVMFFIDLTensorPtr ? argument->v_ptr : NULL;
}

/* Check one argument, and find the bytes that it covers. */
static int locate(tvm_ops_context *context, const tvm_ops_port *port, const DLTensor *tensor, char **start, char **end) {
  if (!tensor || tensor->device.device_type != kDLCPU)
    return tvm_ops_fail(context, "'%s' must be a tensor on the CPU", port->name);
  DLDataType dtype = tensor->dtype;
  if (dtype.code != port->dlpack_code || dtype.bits != 8 * port->itemsize || dtype.lanes != 1 || tensor->ndim != port->rank)
    return tvm_ops_fail(context, "'%s' must be of %s and have rank %d", port->name, port->dtype, port->rank);
  int64_t count = 1;
  int is_dense = 1;
  for (int axis = port->rank - 1; axis >= 0; count *= tensor->shape[axis--])
    is_dense &= !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == count;
  *start = (char *)tensor->data + tensor->byte_offset;
  *end = *start + count * port->itemsize;
  if (count && (!is_dense || (uintptr_t)*start % port->itemsize))
    return tvm_ops_fail(context, "'%s' must be dense, row-major and aligned to its element size", port->name);
  return 0;
}

static int check_outputs(tvm_ops_context *context, const TVMFFIAny *arguments, int is_deferred) {
  const tvm_ops_model *model = &tvm_ops_this_model;
  for (int output = 0; output < model->outputs; output++) {
    const tvm_ops_port *port = &model->ports[model->inputs + output];
    const int64_t *given = as_tensor(&arguments[model->inputs + output])->shape;
    const int64_t *wanted = tvm_ops_output_shape(context, output);
    for (int axis = 0; port->is_deferred == is_deferred && axis < port->rank; axis++)
      if (given[axis] != wanted[axis])
        return tvm_ops_fail(context, "the output '%s' has the size %ld along axis %d, and must have %ld", port->name,
                            given[axis], axis, wanted[axis]);
  }
  return 0;
}

static int call(tvm_ops_context *context, const TVMFFIAny *arguments, int count) {
  const tvm_ops_model *model = &tvm_ops_this_model;
  if (count != model->inputs + model->outputs)
    return tvm_ops_fail(context, "main takes %d inputs and then %d outputs, and was given %d arguments", model->inputs,
                        model->outputs, count);
  char *starts[count], *ends[count];
  int64_t dims[model->dims + 1];
  for (int index = 0; index < count; index++) {
    const tvm_ops_port *port = &model->ports[index];
    const DLTensor *tensor = as_tensor(&arguments[index]);
    if (locate(context, port, tensor, &starts[index], &ends[index])) return -1;
    if (port->rank) memcpy(dims + port->first_dim, tensor->shape, port->rank * sizeof *dims);
    for (int other = 0; index >= model->inputs && other < index; other++)
      if (starts[index] < ends[other] && starts[other] < ends[index])
        return tvm_ops_fail(context, "the output '%s' overlaps '%s'", port->name, model->ports[other].name);
  }
  if (tvm_ops_prepare(context, dims) || check_outputs(context, arguments, 0)) return -1;
  if (tvm_ops_invoke(context, (void *const *)starts) || check_outputs(context, arguments, 1)) return -1;
  for (int output = 0; output < model->outputs; output++)
    tvm_ops_copy_output(context, output, starts[model->inputs + output]);
  return 0;
}

TVM_OPS_API int __tvm_ffi_main(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) {
  (void)self, (void)result;
  tvm_ops_context *context = take_context();
  int status = context ? call(context, arguments, count) : -1;
  if (status) TVMFFIErrorSetRaisedFromCStr("ValueError", context ? tvm_ops_error(context) : "there is not enough memory");
  return_context(context);
  return status;
}
