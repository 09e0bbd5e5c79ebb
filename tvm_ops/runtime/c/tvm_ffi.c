/* The model as the TVM-FFI function `main(inputs..., outputs...)`. */
#include <stdatomic.h>
#include <tvm/ffi/c_api.h>

#include "runtime.h"

/* Only a process that has loaded TVM-FFI calls into this file, and others must be able to load the library too. */
#pragma weak TVMFFIErrorSetRaisedFromCStr

enum { MOST_IDLE_CONTEXTS = 64 };
static tvm_ops_context *_Atomic idle_contexts[MOST_IDLE_CONTEXTS];

static tvm_ops_context *take_idle_context(void) {
  for (int index = 0; index < MOST_IDLE_CONTEXTS; index++) {
    tvm_ops_context *context = atomic_exchange(&idle_contexts[index], NULL);
    if (context) return context;
  }
  return NULL;
}

static void return_context(tvm_ops_context *context) {
  for (int index = 0; context && index < MOST_IDLE_CONTEXTS; index++)
    context = atomic_exchange(&idle_contexts[index], context);
  tvm_ops_get_model()->destroy(context);
}

__attribute__((destructor)) static void free_idle_contexts(void) {
  for (int index = 0; index < MOST_IDLE_CONTEXTS; index++)
    tvm_ops_get_model()->destroy(atomic_exchange(&idle_contexts[index], NULL));
}

static const DLTensor *as_tensor(const TVMFFIAny *argument) {
  if (argument->type_index == kTVMFFITensor) return (const DLTensor *)((const TVMFFIObject *)argument->v_obj + 1);
  return argument->type_index == kTVMFFIDLTensorPtr ? argument->v_ptr : NULL;
}

/* Check one argument, and find its shape and the bytes that it covers. */
static int locate(tvm_ops_context *context, const tvm_ops_port *port, const DLTensor *tensor, tvm_ops_shape *shape,
                  tvm_ops_buffer *buffer) {
  if (!tensor || tensor->device.device_type != kDLCPU)
    return tvm_ops_fail(context, "'%s' must be a tensor on the CPU", port->name);
  DLDataType dtype = tensor->dtype;
  if (dtype.code != port->dlpack_code || dtype.bits != 8 * port->element_bytes || dtype.lanes != 1 ||
      (size_t)tensor->ndim != port->shape.rank)
    return tvm_ops_fail(context, "'%s' must be of %s and have rank %zu", port->name, port->dtype, port->shape.rank);
  int64_t count = 1;
  int is_dense = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; count = size_mul(count, tensor->shape[axis--]))
    is_dense &= !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == count;
  if (count && !is_dense) return tvm_ops_fail(context, "'%s' must be dense and row-major", port->name);
  *shape = (tvm_ops_shape){tensor->ndim, tensor->shape};
  *buffer = (tvm_ops_buffer){(char *)tensor->data + tensor->byte_offset, size_mul(count, port->element_bytes)};
  return 0;
}

static int check_outputs(tvm_ops_context *context, const tvm_ops_shape *given, int is_deferred) {
  const tvm_ops_model *model = tvm_ops_get_model();
  for (size_t output = 0; output < model->output_count; output++) {
    const tvm_ops_port *port = model->output(output);
    tvm_ops_shape wanted;
    if (port->is_deferred != is_deferred) continue;
    if (model->output_shape(context, output, &wanted)) return -1;
    for (size_t axis = 0; axis < wanted.rank; axis++)
      if (given[output].dims[axis] != wanted.dims[axis])
        return tvm_ops_fail(context, "the output '%s' has the size %ld along axis %zu, and must have %ld", port->name,
                            given[output].dims[axis], axis, wanted.dims[axis]);
  }
  return 0;
}

static int call(tvm_ops_context *context, const TVMFFIAny *arguments, size_t count) {
  const tvm_ops_model *model = tvm_ops_get_model();
  const size_t inputs = model->input_count, outputs = model->output_count;
  if (count != inputs + outputs)
    return tvm_ops_fail(context, "main takes %zu inputs and then %zu outputs, and was given %zu arguments", inputs,
                        outputs, count);
  tvm_ops_shape shapes[count + 1];
  tvm_ops_buffer buffers[count + 1];
  for (size_t index = 0; index < count; index++)
    if (locate(context, &tvm_ops_library.ports[index], as_tensor(&arguments[index]), &shapes[index], &buffers[index]))
      return -1;
  if (model->prepare(context, shapes, inputs) || check_outputs(context, shapes + inputs, 0)) return -1;
  if (model->invoke(context, buffers, count) || check_outputs(context, shapes + inputs, 1)) return -1;
  for (size_t output = 0; output < outputs; output++) {
    const tvm_ops_buffer *buffer = &buffers[inputs + output];
    if (model->output(output)->is_deferred && model->copy_output(context, output, buffer->data, buffer->bytes))
      return -1;
  }
  return 0;
}

TVM_OPS_API int __tvm_ffi_main(void *self, const TVMFFIAny *arguments, int32_t count, TVMFFIAny *result) {
  (void)self, (void)result;
  const tvm_ops_model *model = tvm_ops_get_model();
  tvm_ops_context *context = take_idle_context();
  if (!context && model->create(NULL, &context)) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", model->error(context));
    model->destroy(context);
    return -1;
  }
  int status = call(context, arguments, count);
  if (status) TVMFFIErrorSetRaisedFromCStr("ValueError", model->error(context));
  return_context(context);
  return status;
}
