/* tvm_ops.h: the descriptor, the choice of a target, and the checks on what a caller passes. */
#include <stdio.h>
#include <string.h>

#include "runtime.h"

/* The header of the payload, which artifact.py writes over this stub. */
__asm__(".pushsection .tvm_ops.payload, \"a\"\n.balign 64\n.hidden tvm_ops_payload\n.globl tvm_ops_payload\n"
        "tvm_ops_payload: .zero 40\n.popsection");
extern const struct {
  char magic[8];
  uint64_t format_version, description_bytes, weights_offset, checksum;
} tvm_ops_payload __attribute__((visibility("hidden")));

static const tvm_ops_contents *const library = &tvm_ops_library;

/* Set while the library is loaded, before any call. If this CPU runs none, it is the one that asks for least. */
static const tvm_ops_program *chosen;
static const char *missing_feature;

#define BAD_CALL(context, ...) tvm_ops_refuse(context, TVM_OPS_BAD_CALL, __VA_ARGS__)

static const tvm_ops_port *input_port(size_t index) { return index < library->inputs ? &library->ports[index] : NULL; }

static const tvm_ops_port *output_port(size_t index) {
  return index < library->outputs ? &library->ports[library->inputs + index] : NULL;
}

static const tvm_ops_kernel_info *kernel_info(size_t index) {
  return !missing_feature && index < chosen->launches ? &chosen->kernels[index] : NULL;
}

static size_t default_threads(void) { return tvm_ops_default_threads(); }

static tvm_ops_status refuse_cpu(tvm_ops_context *context) {
  char targets[256] = "";
  for (const tvm_ops_program *const *program = library->programs; *program; program++) {
    size_t length = strlen(targets);
    snprintf(targets + length, sizeof targets - length, "%s%s", length ? " or " : "", (*program)->target);
  }
  return tvm_ops_refuse(context, TVM_OPS_UNSUPPORTED,
                        "the model was compiled for %s, and this CPU lacks %s; compile it for this machine", targets,
                        missing_feature);
}

static tvm_ops_status set_options(tvm_ops_context *context, const tvm_ops_options *given) {
  tvm_ops_options *options = &context->options;
  if (given) {
    if (given->size < sizeof given->size || given->size % sizeof given->size)
      return BAD_CALL(context, "the options' size is %zu; set it to sizeof(tvm_ops_options)", given->size);
    for (size_t byte = sizeof *options; byte < given->size; byte++)
      if (((const char *)given)[byte])
        return tvm_ops_refuse(context, TVM_OPS_UNSUPPORTED,
                              "an option is set that version %d of the interface lacks; compile the model again",
                              TVM_OPS_VERSION);
    memcpy(options, given, given->size < sizeof *options ? given->size : sizeof *options);
  }
  if (options->threads > MOST_THREADS)
    return BAD_CALL(context, "threads is %zu, and must be at most %d", options->threads, MOST_THREADS);
  if ((uintptr_t)options->weights % CACHE_LINE)
    return BAD_CALL(context, "the weights must be aligned to %d bytes", CACHE_LINE);
  if (!options->threads) options->threads = default_threads();
  if (!options->weights) options->weights = (const char *)&tvm_ops_payload + tvm_ops_payload.weights_offset;
  if (!options->pool) options->pool = &tvm_ops_own_pool;
  return TVM_OPS_OK;
}

static tvm_ops_status create(const tvm_ops_options *options, tvm_ops_context **result) {
  if (!result) return TVM_OPS_BAD_CALL;
  tvm_ops_context *context = *result = tvm_ops_new_context(chosen);
  if (!context) return TVM_OPS_OUT_OF_MEMORY;
  if (missing_feature) return refuse_cpu(context);
  if (set_options(context, options)) return context->status;
  if (chosen->device && chosen->device->open(context)) return context->status;
  context->stage = CREATED;
  return TVM_OPS_OK;
}

static int is_ours(const tvm_ops_context *context) { return context && context->program == chosen; }

static void destroy(tvm_ops_context *context) {
  if (is_ours(context)) tvm_ops_free_context(context);
}

static const char *last_error(const tvm_ops_context *context) {
  if (!context) return "the context is NULL, as it is if there was not enough memory to create it";
  return is_ours(context) ? context->error : "the context belongs to another model";
}

/* Starts a call. A context whose creation failed keeps that error. */
static tvm_ops_status begin(tvm_ops_context *context, stage needed) {
  if (!is_ours(context)) return TVM_OPS_BAD_CALL;
  if (context->stage == UNUSABLE) return context->status;
  if (context->stage < needed)
    return BAD_CALL(context, needed == PREPARED ? "the inputs' shapes are not set; call prepare first"
                                                : "the model has not run; call invoke first");
  context->error[0] = 0;
  return TVM_OPS_OK;
}

static tvm_ops_status check_count(tvm_ops_context *context, const void *items, size_t count, size_t wanted,
                                  const char *what) {
  if (count != wanted) return BAD_CALL(context, "the count of %s is %zu, and must be %zu", what, count, wanted);
  return count && !items ? BAD_CALL(context, "the %s are NULL", what) : TVM_OPS_OK;
}

static tvm_ops_status check_output(tvm_ops_context *context, size_t index) {
  if (index < library->outputs) return TVM_OPS_OK;
  return BAD_CALL(context, "there is no output %zu: the model has %zu", index, library->outputs);
}

static int64_t *dims_of(const tvm_ops_context *context, size_t port) {
  return context->dims + library->first_dims[port];
}

static size_t bytes_of(const tvm_ops_context *context, size_t port) {
  int64_t bytes = library->ports[port].element_bytes;
  for (size_t axis = 0; axis < library->ports[port].shape.rank; axis++)
    bytes = size_mul(bytes, dims_of(context, port)[axis]);
  return bytes;
}

static tvm_ops_status set_shape(tvm_ops_context *context, size_t input, tvm_ops_shape shape) {
  const tvm_ops_port *port = &library->ports[input];
  if (shape.rank != port->shape.rank)
    return tvm_ops_refuse(context, TVM_OPS_BAD_INPUT, "the input '%s' has rank %zu, and must have rank %zu", port->name,
                          shape.rank, port->shape.rank);
  if (shape.rank && !shape.dims) return BAD_CALL(context, "the dims of the input '%s' are NULL", port->name);
  for (size_t axis = 0; axis < shape.rank; axis++)
    if ((dims_of(context, input)[axis] = shape.dims[axis]) < 0)
      return tvm_ops_refuse(context, TVM_OPS_BAD_INPUT, "the input '%s' has the negative size %ld along axis %zu",
                            port->name, shape.dims[axis], axis);
  return TVM_OPS_OK;
}

static tvm_ops_status prepare(tvm_ops_context *context, const tvm_ops_shape *shapes, size_t count) {
  tvm_ops_status status = begin(context, CREATED);
  if (status) return status;
  context->stage = CREATED;
  if (check_count(context, shapes, count, library->inputs, "shapes")) return context->status;
  for (size_t input = 0; input < count; input++)
    if (set_shape(context, input, shapes[input])) return context->status;
  uint64_t callers_mode = switch_float_mode(STANDARD_MODE); /* Sizes may be computed in floats. */
  int has_failed = chosen->prepare(context, context->dims, context->symbols);
  switch_float_mode(callers_mode);
  if (has_failed) return context->status;
  for (size_t port = 0; port < library->inputs + library->outputs; port++)
    context->bytes[port] = library->ports[port].is_deferred ? 0 : bytes_of(context, port);
  context->stage = PREPARED;
  return TVM_OPS_OK;
}

static tvm_ops_status output_shape(tvm_ops_context *context, size_t index, tvm_ops_shape *shape) {
  tvm_ops_status status = begin(context, PREPARED);
  if (status || (status = check_output(context, index))) return status;
  if (!shape) return BAD_CALL(context, "the place for the shape is NULL");
  *shape = (tvm_ops_shape){output_port(index)->shape.rank, dims_of(context, library->inputs + index)};
  return TVM_OPS_OK;
}

static tvm_ops_status check_buffer(tvm_ops_context *context, const tvm_ops_port *port, tvm_ops_buffer buffer,
                                   size_t needed) {
  if (!needed) return TVM_OPS_OK;
  if (!buffer.data) return BAD_CALL(context, "the buffer of '%s' is NULL", port->name);
  if (buffer.bytes < needed)
    return BAD_CALL(context, "the buffer of '%s' has %zu bytes, and must have %zu", port->name, buffer.bytes, needed);
  if ((uintptr_t)buffer.data % port->element_bytes)
    return BAD_CALL(context, "the buffer of '%s' must be aligned to %zu bytes", port->name, port->element_bytes);
  return TVM_OPS_OK;
}

static int overlap(const tvm_ops_context *context, size_t a, size_t b) {
  uintptr_t distance = (uintptr_t)context->tensors[b] - (uintptr_t)context->tensors[a];
  return context->bytes[a] && context->bytes[b] && (distance < context->bytes[a] || -distance < context->bytes[b]);
}

static tvm_ops_status run_model(tvm_ops_context *context, const tvm_ops_buffer *buffers, size_t count, int is_on_gpu,
                                void *stream) {
  tvm_ops_status status = begin(context, PREPARED);
  if (status) return status;
  context->stage = PREPARED;
  if (check_count(context, buffers, count, library->inputs + library->outputs, "buffers")) return context->status;
  for (size_t index = 0; index < count; index++) {
    const tvm_ops_port *port = &library->ports[index];
    if (check_buffer(context, port, buffers[index], context->bytes[index])) return context->status;
    context->tensors[index] = buffers[index].data;
    for (size_t other = 0; index >= library->inputs && other < index; other++)
      if (overlap(context, index, other))
        return BAD_CALL(context, "the output '%s' overlaps '%s'", port->name, library->ports[other].name);
  }
  uint64_t callers_mode = switch_float_mode(STANDARD_MODE);
  int has_failed = chosen->device ? chosen->device->run(context, is_on_gpu, stream)
                                  : chosen->run(context, context->dims, context->symbols, context->tensors,
                                                context->options.weights);
  switch_float_mode(callers_mode);
  if (has_failed) return context->status;
  context->stage = INVOKED;
  return TVM_OPS_OK;
}

static tvm_ops_status invoke(tvm_ops_context *context, const tvm_ops_buffer *buffers, size_t count) {
  return run_model(context, buffers, count, 0, NULL);
}

static tvm_ops_status invoke_on_stream(tvm_ops_context *context, const tvm_ops_buffer *buffers, size_t count,
                                       void *stream) {
  return run_model(context, buffers, count, 1, stream);
}

static tvm_ops_status wait_for_gpu(tvm_ops_context *context) {
  tvm_ops_status status = begin(context, CREATED);
  return status || !chosen->device->wait(context) ? status : context->status;
}

static tvm_ops_status copy_output(tvm_ops_context *context, size_t index, void *data, size_t bytes) {
  tvm_ops_status status = begin(context, INVOKED);
  if (status || (status = check_output(context, index))) return status;
  const tvm_ops_port *port = output_port(index);
  if (!port->is_deferred)
    return BAD_CALL(context, "the output '%s' is not deferred: invoke has written it to its buffer", port->name);
  size_t needed = bytes_of(context, library->inputs + index);
  if (check_buffer(context, port, (tvm_ops_buffer){data, bytes}, needed)) return context->status;
  const char *elements = context->tensors[library->inputs + index];
  if (needed && chosen->device)
    return chosen->device->copy_output(context, data, elements, needed) ? context->status : TVM_OPS_OK;
  if (needed) memcpy(data, elements, needed);
  return TVM_OPS_OK;
}

static tvm_ops_status time_kernels(tvm_ops_context *context, double *seconds, size_t count) {
  tvm_ops_status status = begin(context, CREATED);
  if (status) return status;
  if ((seconds || count) && check_count(context, seconds, count, chosen->launches, "times")) return context->status;
  context->seconds = seconds;
  return TVM_OPS_OK;
}

static tvm_ops_model descriptor = {
    .size = sizeof descriptor,
    .version = TVM_OPS_VERSION,
    .pool = &tvm_ops_own_pool,
    .input = input_port,
    .output = output_port,
    .kernel = kernel_info,
    .default_threads = default_threads,
    .create = create,
    .destroy = destroy,
    .error = last_error,
    .prepare = prepare,
    .output_shape = output_shape,
    .invoke = invoke,
    .copy_output = copy_output,
    .time_kernels = time_kernels,
};

static const char *first_missing(const char *const *features) {
  while (*features && tvm_ops_cpu_has(*features)) features++;
  return *features;
}

__attribute__((constructor)) static void choose_target(void) {
  const tvm_ops_program *const *program = library->programs;
  while ((missing_feature = first_missing((*program)->features)) && program[1]) program++;
  chosen = *program;
  descriptor.target = missing_feature ? NULL : chosen->target;
  descriptor.kernel_count = missing_feature ? 0 : chosen->launches;
  descriptor.input_count = library->inputs;
  descriptor.output_count = library->outputs;
  if (!chosen->device) return;
  descriptor.gpu = chosen->device->number;
  descriptor.invoke_on_stream = invoke_on_stream;
  descriptor.wait = wait_for_gpu;
}

const tvm_ops_model *tvm_ops_get_model(void) { return &descriptor; }
