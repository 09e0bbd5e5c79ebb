/* Contexts: a call's memory, shapes and error. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

/* Waking and joining another thread costs about a microsecond, so it must be given several. */
enum { WORK_PER_THREAD = 3000 };
/* Moving a task's data to a core with another L3, and back, costs tens of microseconds. */
enum { WORK_PER_CLAIM = 200000 };
/* A thread's scratch stays where it is from kernel to kernel, and this far from the next one's. Else a core's
 * prefetcher runs on into lines that another core is writing. */
enum { SCRATCH_GAP = 32 << 10 };
enum { HUGE_PAGE = 2 << 20 };

static void set_error(tvm_ops_context *context, tvm_ops_status status, const char *format, va_list arguments) {
  vsnprintf(context->error, sizeof context->error, format, arguments);
  size_t length = strlen(context->error);
  if (context->cause) snprintf(context->error + length, sizeof context->error - length, ": %s", context->cause);
  context->cause = NULL;
  context->status = status;
}

tvm_ops_status tvm_ops_refuse(tvm_ops_context *context, tvm_ops_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_error(context, status, format, arguments);
  va_end(arguments);
  return status;
}

int tvm_ops_fail(tvm_ops_context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  set_error(context, TVM_OPS_BAD_INPUT, format, arguments);
  va_end(arguments);
  return -1;
}

static void release(block *memory) {
  if (memory->data) munmap(memory->data, memory->bytes);
  *memory = (block){0};
}

static char *grow(tvm_ops_context *context, block *memory, int64_t bytes) {
  if (memory->data && bytes <= memory->bytes) return memory->data;
  /* With some room to spare, a sequence that grows a token at a time is rarely moved. */
  int64_t room = size_add(bytes, memory->data ? bytes / 2 : 1);
  if (room >= HUGE_PAGE / 4) room = size_add(room, HUGE_PAGE - 1) & -HUGE_PAGE;
  release(memory);
  void *data = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    tvm_ops_refuse(context, TVM_OPS_OUT_OF_MEMORY,
                   "there is not enough memory for these sizes: they need %ld bytes or more", bytes);
    return NULL;
  }
  madvise(data, room, MADV_HUGEPAGE);
  *memory = (block){data, room};
  return data;
}

char *tvm_ops_reserve(tvm_ops_context *context, int arena, int64_t bytes) {
  const tvm_ops_device *device = context->program->device;
  block *memory = &context->arenas[arena];
  return device ? device->grow(context, memory, bytes, 0) : grow(context, memory, bytes);
}

int tvm_ops_resize(tvm_ops_context *context, tvm_ops_cell *cell, int64_t bytes, int keeps) {
  block *memory = &context->arenas[cell->arena], larger = {0};
  const tvm_ops_device *device = context->program->device;
  if (device) return (cell->data = device->grow(context, memory, bytes, keeps)) ? 0 : -1;
  if (keeps && memory->data && bytes > memory->bytes) {
    /* Growing by a factor keeps the cost of all the copies linear in the final size. */
    if (!grow(context, &larger, size_add(bytes, bytes / 2))) return -1;
    memcpy(larger.data, memory->data, memory->bytes);
    release(memory);
    *memory = larger;
  }
  cell->data = grow(context, memory, bytes);
  return cell->data ? 0 : -1;
}

tvm_ops_context *tvm_ops_new_context(const tvm_ops_program *program) {
  tvm_ops_context *context = calloc(1, sizeof *context);
  if (!context) return NULL;
  const size_t ports = tvm_ops_library.inputs + tvm_ops_library.outputs, dims = tvm_ops_library.first_dims[ports];
  context->program = program;
  context->dims = calloc(dims + program->symbols + 1, sizeof *context->dims);
  context->tensors = calloc(ports + 1, sizeof *context->tensors);
  context->bytes = calloc(ports + 1, sizeof *context->bytes);
  context->arenas = calloc(program->arenas + 1, sizeof *context->arenas);
  context->lives = calloc(program->launches + 1, sizeof *context->lives);
  if (!context->dims || !context->tensors || !context->bytes || !context->arenas || !context->lives) {
    tvm_ops_free_context(context);
    return NULL;
  }
  context->symbols = context->dims + dims;
  return context;
}

void tvm_ops_free_context(tvm_ops_context *context) {
  const tvm_ops_program *program = context->program;
  if (context->queue) program->device->close(context);
  for (size_t arena = 0; !program->device && context->arenas && arena < program->arenas; arena++)
    release(&context->arenas[arena]);
  for (size_t index = 0; context->lives && index < program->launches; index++) tvm_ops_end_life(&context->lives[index]);
  release(&context->scratch);
  free(context->lives);
  free(context->arenas);
  free(context->bytes);
  free(context->tensors);
  free(context->dims);
  free(context);
}

void tvm_ops_deliver(tvm_ops_context *context, int output, const char *data) {
  context->tensors[tvm_ops_library.inputs + output] = (char *)data;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

int tvm_ops_launch(tvm_ops_context *context, int number, tvm_ops_kernel *kernel, const int64_t *arguments,
                   int64_t tasks, int64_t work, int64_t scratch_bytes) {
  if (tasks <= 0) return 0;
  int64_t start = context->seconds ? nanoseconds() : 0;
  int64_t threads = least(least(context->options.threads, tasks), work < WORK_PER_THREAD ? 1 : work / WORK_PER_THREAD);
  int64_t most = context->options.threads;
  if (scratch_bytes > 0 && !grow(context, &context->scratch, size_mul(most, size_add(scratch_bytes, SCRATCH_GAP))))
    return -1;
  int64_t grain = threads == 1 ? tasks : 1 + size_mul(tasks, WORK_PER_CLAIM) / work;
  int64_t stride = context->scratch.bytes / most & -CACHE_LINE;
  tvm_ops_job job = {sizeof job, kernel, arguments, tasks, threads, grain, context->scratch.data, stride};
  if (scratch_bytes == KEEPS_STATE) job.scratch = (char *)&context->lives[number];
  int32_t status = threads == 1 ? run_tasks(&job, 0, tasks, 0) : context->options.pool->run(&job);
  if (context->seconds) context->seconds[number] += 1e-9 * (nanoseconds() - start);
  if (status && scratch_bytes == KEEPS_STATE) context->cause = context->lives[number].failure;
  return status;
}
