/* A context's work on the GPU: its memory, its stream, and the checks that its kernels have failed. */
#include <stdlib.h>

#include "gpu.h"

static int create_queue(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue;
  const size_t launches = context->program->launches;
  void *statuses;
  if (CALL(context, cuStreamCreate, &queue->own, CU_STREAM_NON_BLOCKING) ||
      CALL(context, cuEventCreate, &queue->done, CU_EVENT_DISABLE_TIMING) ||
      CALL(context, cuMemHostAlloc, &statuses, (launches + 1) * sizeof(int32_t), CU_MEMHOSTALLOC_DEVICEMAP))
    return -1;
  queue->statuses = statuses;
  for (size_t launch = 0; launch < launches; launch++) queue->statuses[launch] = 0;
  return CALL(context, cuMemHostGetDevicePointer_v2, &queue->statuses_on_gpu, statuses, 0);
}

static int open_queue(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue = calloc(1, sizeof *queue);
  if (!queue || !(queue->staging = calloc(port_count() + 1, sizeof *queue->staging)) ||
      !(queue->tensors = calloc(port_count() + 1, sizeof *queue->tensors)))
    return out_of_host_memory(context);
  for (size_t index = 0; index < MOST_GRAPHS; index++)
    if (!(queue->recordings[index].key = calloc(key_length() + 1, sizeof(int64_t)))) return out_of_host_memory(context);
  return join_residents(context) || enter(context) ? -1 : leave(context, create_queue(context));
}

/* A failure here has nobody to be reported to, and the rest must still be freed. */
static void close_queue(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue;
  if (queue->is_user && !enter(context)) {
    if (queue->done) driver.cuEventSynchronize(queue->done);
    forget_recordings(context);
    for (size_t port = 0; port < port_count(); port++)
      if (queue->staging[port].data) driver.cuMemFree_v2((CUdeviceptr)queue->staging[port].data);
    for (size_t arena = 0; arena < context->program->arenas; arena++)
      if (context->arenas[arena].data) driver.cuMemFree_v2((CUdeviceptr)context->arenas[arena].data);
    if (queue->statuses) driver.cuMemFreeHost((void *)queue->statuses);
    if (queue->done) driver.cuEventDestroy_v2(queue->done);
    if (queue->own) driver.cuStreamDestroy_v2(queue->own);
    leave(context, 0);
  }
  leave_residents(context);
  for (size_t index = 0; index < MOST_GRAPHS; index++) free(queue->recordings[index].key);
  free(queue->fetched);
  free(queue->tensors);
  free(queue->staging);
  free(queue);
}

/* Queued kernels may still use the block, and graphs hold its address. */
static int free_block(tvm_ops_context *context, block *memory) {
  if (!memory->data) return 0;
  if (CALL(context, cuStreamSynchronize, context->queue->stream) || forget_recordings(context)) return -1;
  CUdeviceptr data = (CUdeviceptr)memory->data;
  *memory = (block){0};
  return CALL(context, cuMemFree_v2, data);
}

static char *grow_block(tvm_ops_context *context, block *memory, int64_t bytes, int keeps) {
  if (memory->data && bytes <= memory->bytes) return memory->data;
  /* With some room to spare, a sequence that grows a token at a time is rarely moved. */
  const int64_t room = size_add(bytes, memory->data ? bytes / 4 + 1 : bytes < 1);
  CUdeviceptr data;
  if ((!keeps && free_block(context, memory)) || CALL(context, cuMemAlloc_v2, &data, room)) return NULL;
  if (memory->data &&
      (CALL(context, cuMemcpyDtoDAsync_v2, data, (CUdeviceptr)memory->data, memory->bytes, context->queue->stream) ||
       free_block(context, memory))) {
    driver.cuMemFree_v2(data);
    return NULL;
  }
  *memory = (block){(char *)data, room};
  return memory->data;
}

/* Fails with the first check that a kernel has failed. Later ones follow from it, so they are awaited and dropped. */
static int report_checks(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue;
  const size_t launches = context->program->launches;
  size_t first = 0;
  while (first < launches && !queue->statuses[first]) first++;
  if (first == launches) return 0;
  if (CALL(context, cuEventSynchronize, queue->done)) return -1;
  const char *complaint = tvm_ops_gpu.launches[first].complaints[queue->statuses[first] - 1];
  for (size_t launch = 0; launch < launches; launch++) queue->statuses[launch] = 0;
  return tvm_ops_fail(context, "%s: %s", context->program->kernels[first].node, complaint);
}

static int finish(tvm_ops_context *context) {
  return CALL(context, cuStreamSynchronize, context->queue->stream) ? -1 : report_checks(context);
}

int tvm_ops_enqueue(tvm_ops_context *context, int number, int64_t *arguments, int count, int64_t blocks) {
  if (blocks <= 0) return 0;
  if (blocks > INT32_MAX)
    return tvm_ops_fail(context, "%s: these sizes are too large for one launch", context->program->kernels[number].node);
  tvm_ops_queue *queue = context->queue;
  const int kernel = tvm_ops_gpu.launches[number].kernel;
  CUdeviceptr status = queue->statuses_on_gpu + number * sizeof(int32_t);
  void *parameters[count + 1];
  for (int index = 0; index < count; index++) parameters[index] = &arguments[index];
  parameters[count] = &status;
  if (context->seconds && CALL(context, cuStreamSynchronize, queue->stream)) return -1;
  const int64_t start = context->seconds ? nanoseconds() : 0;
  if (CALL(context, cuLaunchKernel, resident.functions[kernel], blocks, 1, 1, tvm_ops_gpu.kernels[kernel].threads, 1, 1,
           tvm_ops_gpu.kernels[kernel].shared_bytes, queue->stream, parameters, NULL))
    return -1;
  if (!context->seconds) return 0;
  if (CALL(context, cuStreamSynchronize, queue->stream)) return -1;
  context->seconds[number] += 1e-9 * (nanoseconds() - start);
  return 0;
}

static int download(tvm_ops_context *context, void *host, const char *data, size_t bytes) {
  return bytes ? CALL(context, cuMemcpyDtoHAsync_v2, host, (CUdeviceptr)data, bytes, context->queue->stream) : 0;
}

char *tvm_ops_fetch(tvm_ops_context *context, const char *data, int64_t bytes) {
  tvm_ops_queue *queue = context->queue;
  free(queue->fetched);
  if (!(queue->fetched = malloc(bytes + 1))) return out_of_host_memory(context), NULL;
  return download(context, queue->fetched, data, bytes) || finish(context) ? NULL : queue->fetched;
}

static int run_on_host_memory(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue;
  for (size_t port = 0; port < port_count(); port++) {
    const size_t bytes = context->bytes[port];
    if (!(queue->tensors[port] = grow_block(context, &queue->staging[port], size_add(bytes, 0), 0))) return -1;
    if (port < tvm_ops_library.inputs && bytes &&
        CALL(context, cuMemcpyHtoDAsync_v2, (CUdeviceptr)queue->tensors[port], context->tensors[port], bytes,
             queue->stream))
      return -1;
  }
  if (run_or_replay(context)) return -1;
  for (size_t port = tvm_ops_library.inputs; port < port_count(); port++)
    if (download(context, context->tensors[port], queue->tensors[port], context->bytes[port])) return -1;
  return finish(context);
}

static int run_on_callers_memory(tvm_ops_context *context) {
  for (size_t port = 0; port < port_count(); port++) context->queue->tensors[port] = context->tensors[port];
  return run_or_replay(context);
}

/* A call that fails leaves nothing running, and no failed check for the next one to find. */
static int end_call(tvm_ops_context *context, int failed) {
  tvm_ops_queue *queue = context->queue;
  if (!failed && !CALL(context, cuEventRecord, queue->done, queue->stream)) return 0;
  driver.cuStreamSynchronize(queue->stream);
  for (size_t launch = 0; launch < context->program->launches; launch++) queue->statuses[launch] = 0;
  return -1;
}

static int run_call(tvm_ops_context *context, int is_callers_memory, void *stream) {
  tvm_ops_queue *queue = context->queue;
  if (enter(context)) return -1;
  queue->is_callers_memory = is_callers_memory;
  queue->stream = is_callers_memory ? stream : queue->own;
  int failed = report_checks(context) || CALL(context, cuStreamWaitEvent, queue->stream, queue->done, 0) ||
               (is_callers_memory ? run_on_callers_memory : run_on_host_memory)(context);
  return leave(context, end_call(context, failed));
}

static int copy_deferred(tvm_ops_context *context, void *to, const char *from, size_t bytes) {
  tvm_ops_queue *queue = context->queue;
  if (enter(context)) return -1;
  int failed = queue->is_callers_memory
                   ? CALL(context, cuMemcpyDtoDAsync_v2, (CUdeviceptr)to, (CUdeviceptr)from, bytes, queue->stream)
                   : download(context, to, from, bytes) || finish(context);
  return leave(context, end_call(context, failed));
}

static int wait_for_calls(tvm_ops_context *context) {
  if (enter(context)) return -1;
  return leave(context, -(CALL(context, cuEventSynchronize, context->queue->done) || report_checks(context)));
}

static int32_t gpu_number(void) { return resident.device; }

const tvm_ops_device tvm_ops_cuda = {
    .open = open_queue,
    .close = close_queue,
    .grow = grow_block,
    .run = run_call,
    .copy_output = copy_deferred,
    .wait = wait_for_calls,
    .number = gpu_number,
};
