/* Contexts: a call's memory, shapes and error. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime.h"
#include "steps.h"

/* Waking and joining another thread costs about a microsecond, so it must be given several. */
enum { WORK_PER_THREAD = 3000, WORK_PER_CLAIM = 2000 };
enum { HUGE_PAGE = 2 << 20 };

/* The header of the payload, which artifact.py writes over this stub. */
__asm__(".pushsection .tvm_ops.payload, \"a\"\n.balign 64\n.hidden tvm_ops_payload\n.globl tvm_ops_payload\n"
        "tvm_ops_payload: .zero 32\n.popsection");
extern const struct {
  char magic[8];
  uint64_t format_version, description_bytes, weights_offset;
} tvm_ops_payload __attribute__((visibility("hidden")));

typedef struct {
  char *data;
  int64_t bytes;
} block;

struct tvm_ops_context {
  tvm_ops_options options;
  int can_run, is_prepared;
  int64_t *dims, *symbols;
  const char **deferred_outputs;
  block *arenas, scratch;
  tvm_ops_life *lives; /* By launch. */
  const char *cause;   /* What a C operator has just failed with. */
  double *seconds;
  char error[1024];
};

static const tvm_ops_model *const model = &tvm_ops_this_model;

int tvm_ops_fail(tvm_ops_context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->error, sizeof context->error, format, arguments);
  va_end(arguments);
  size_t length = strlen(context->error);
  if (context->cause) snprintf(context->error + length, sizeof context->error - length, ": %s", context->cause);
  context->cause = NULL;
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
    tvm_ops_fail(context, "there is not enough memory for these sizes: they need %ld bytes or more", bytes);
    return NULL;
  }
  madvise(data, room, MADV_HUGEPAGE);
  *memory = (block){data, room};
  return data;
}

char *tvm_ops_reserve(tvm_ops_context *context, int arena, int64_t bytes) {
  return grow(context, &context->arenas[arena], bytes);
}

int tvm_ops_resize(tvm_ops_context *context, tvm_ops_cell *cell, int64_t bytes, int keeps) {
  block *memory = &context->arenas[cell->arena], larger = {0};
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

static int check_cpu(tvm_ops_context *context) {
  for (const char *const *feature = model->features; *feature; feature++)
    if (!tvm_ops_cpu_has(*feature))
      return tvm_ops_fail(context, "the model was compiled for %s, and this CPU lacks %s; compile it for this machine",
                          model->target, *feature);
  return 0;
}

tvm_ops_context *tvm_ops_create(const tvm_ops_options *given) {
  tvm_ops_context *context = calloc(1, sizeof *context);
  if (!context) return NULL;
  context->dims = calloc(model->dims + model->symbols + 1, sizeof(int64_t));
  context->deferred_outputs = calloc(model->outputs, sizeof(char *));
  context->arenas = calloc(model->arenas + 1, sizeof(block));
  context->lives = calloc(model->launches + 1, sizeof(tvm_ops_life));
  if (!context->lives || !context->dims || !context->deferred_outputs || !context->arenas) {
    tvm_ops_free(context);
    return NULL;
  }
  context->symbols = context->dims + model->dims;
  tvm_ops_options *options = &context->options;
  if (given) memcpy(options, given, given->size < sizeof *options ? given->size : sizeof *options);
  if (options->threads < 1) options->threads = tvm_ops_default_threads();
  if (options->threads > MOST_THREADS) options->threads = MOST_THREADS;
  if (!options->weights) options->weights = (const char *)&tvm_ops_payload + tvm_ops_payload.weights_offset;
  if (!options->pool) options->pool = tvm_ops_own_pool();
  context->can_run = !check_cpu(context);
  return context;
}

void tvm_ops_free(tvm_ops_context *context) {
  if (!context) return;
  for (int arena = 0; context->arenas && arena < model->arenas; arena++) release(&context->arenas[arena]);
  for (int launch = 0; context->lives && launch < model->launches; launch++) tvm_ops_end_life(&context->lives[launch]);
  free(context->lives);
  release(&context->scratch);
  free(context->arenas);
  free(context->deferred_outputs);
  free(context->dims);
  free(context);
}

const char *tvm_ops_error(const tvm_ops_context *context) { return context->error; }

int tvm_ops_prepare(tvm_ops_context *context, const int64_t *input_dims) {
  if (!context->can_run) return -1;
  context->error[0] = context->is_prepared = 0;
  for (int index = 0; index < model->ports[model->inputs].first_dim; index++)
    if ((context->dims[index] = input_dims[index]) < 0) return tvm_ops_fail(context, "an input has a negative size");
  context->is_prepared = !model->prepare(context, context->dims, context->symbols);
  return context->is_prepared ? 0 : -1;
}

const int64_t *tvm_ops_output_shape(const tvm_ops_context *context, int output) {
  return context->dims + model->ports[model->inputs + output].first_dim;
}

int tvm_ops_invoke(tvm_ops_context *context, void *const *tensors) {
  if (!context->can_run) return -1;
  if (!context->is_prepared) return tvm_ops_fail(context, "the inputs' shapes are not set; call tvm_ops_prepare first");
  context->error[0] = 0;
  return model->run(context, context->dims, context->symbols, (char **)tensors, context->options.weights);
}

void tvm_ops_deliver(tvm_ops_context *context, int output, const char *data) {
  context->deferred_outputs[output] = data;
}

void tvm_ops_copy_output(const tvm_ops_context *context, int output, void *destination) {
  const tvm_ops_port *port = &model->ports[model->inputs + output];
  int64_t bytes = port->itemsize;
  for (int axis = 0; axis < port->rank; axis++) bytes *= context->dims[port->first_dim + axis];
  if (bytes > 0 && context->deferred_outputs[output]) memcpy(destination, context->deferred_outputs[output], bytes);
}

void tvm_ops_time_kernels(tvm_ops_context *context, double *seconds) { context->seconds = seconds; }

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

int tvm_ops_launch(tvm_ops_context *context, int number, tvm_ops_kernel *kernel, const int64_t *arguments,
                   int64_t tasks, int64_t work, int64_t scratch_bytes) {
  if (tasks <= 0) return 0;
  int64_t start = context->seconds ? nanoseconds() : 0;
  int64_t threads = least(least(context->options.threads, tasks), work < WORK_PER_THREAD ? 1 : work / WORK_PER_THREAD);
  if (scratch_bytes > 0 && !grow(context, &context->scratch, size_mul(threads, scratch_bytes))) return -1;
  int64_t grain = threads == 1 ? tasks : 1 + size_mul(tasks, WORK_PER_CLAIM) / work;
  tvm_ops_job job = {kernel, arguments, tasks, threads, grain, context->scratch.data, scratch_bytes};
  if (scratch_bytes == KEEPS_STATE) job.scratch = (char *)&context->lives[number];
  int32_t status = threads == 1 ? run_tasks(&job, 0, tasks, 0) : context->options.pool->run(&job);
  if (context->seconds) context->seconds[number] += 1e-9 * (nanoseconds() - start);
  if (status && scratch_bytes == KEEPS_STATE) context->cause = context->lives[number].failure;
  return status;
}
