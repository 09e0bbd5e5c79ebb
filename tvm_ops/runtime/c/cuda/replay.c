/* Running the program as one CUDA graph.
 *
 * The first call with some sizes and addresses launches kernel by kernel, and so grows the arenas, which a capture
 * may not. The second is captured, and it and all later ones are one launch. */
#include <string.h>

#include "gpu.h"

static int run_program(tvm_ops_context *context) {
  return context->program->run(context, context->dims, context->symbols, context->queue->tensors,
                               (const char *)resident.weights);
}

/* The driver frees a graph that is still running when it ends. */
static int forget(tvm_ops_context *context, recording *entry) {
  CUgraphExec graph = entry->graph;
  *entry = (recording){.key = entry->key};
  return graph ? CALL(context, cuGraphExecDestroy, graph) : 0;
}

static int forget_recordings(tvm_ops_context *context) {
  int result = 0;
  for (size_t index = 0; index < MOST_GRAPHS; index++) result |= forget(context, &context->queue->recordings[index]);
  return result;
}

/* On the context's own stream, since the caller's may be the default one, which cannot be captured. */
static int capture(tvm_ops_context *context, recording *entry) {
  tvm_ops_queue *queue = context->queue;
  if (CALL(context, cuStreamBeginCapture_v2, queue->own, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) return -1;
  CUstream callers = queue->stream;
  queue->stream = queue->own;
  int failed = run_program(context);
  queue->stream = callers;
  CUgraph graph = NULL;
  CUgraphExec instance = NULL;
  CUresult ended = driver.cuStreamEndCapture(queue->own, &graph);
  failed = failed || check_driver(context, "cuStreamEndCapture", ended) ||
           CALL(context, cuGraphInstantiateWithFlags, &instance, graph, 0);
  if (!failed) entry->graph = instance;
  CUresult destroyed = graph ? driver.cuGraphDestroy(graph) : 0;
  return -(failed || check_driver(context, "cuGraphDestroy", destroyed));
}

static int run_or_replay(tvm_ops_context *context) {
  tvm_ops_queue *queue = context->queue;
  if (!tvm_ops_gpu.is_replayable || context->seconds) return run_program(context);
  const size_t bytes = key_length() * sizeof(int64_t), dims = key_length() - port_count();
  int64_t key[key_length() + 1];
  memcpy(key, context->dims, dims * sizeof *key);
  memcpy(key + dims, queue->tensors, port_count() * sizeof *key);
  for (recording *entry = queue->recordings; entry < queue->recordings + MOST_GRAPHS; entry++)
    if (entry->is_seen && !memcmp(entry->key, key, bytes))
      return !entry->graph && capture(context, entry) ? -1 : CALL(context, cuGraphLaunch, entry->graph, queue->stream);
  recording *entry = &queue->recordings[queue->oldest++ % MOST_GRAPHS];
  if (forget(context, entry) || run_program(context)) return -1;
  memcpy(entry->key, key, bytes);
  entry->is_seen = 1;
  return 0;
}
