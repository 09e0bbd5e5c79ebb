/* For this package's own programs, which run an artifact on inputs from a pipe. It is no part of an artifact.
 *
 * All numbers are int64. Standard input has the dimensions of all inputs, and then each input's byte count and bytes.
 * If the model refuses, the status is 1 and standard error has the reason.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tvm_ops.h"

typedef struct {
  const tvm_ops_model *model;
  tvm_ops_context *context;
  tvm_ops_shape *shapes;   /* Of the inputs. */
  tvm_ops_buffer *buffers; /* The inputs, and then the outputs. */
} piped_model;

static void fail(const char *reason) {
  fputs(reason, stderr);
  exit(1);
}

static void check(const piped_model *piped, tvm_ops_status status) {
  if (status) fail(piped->model->error(piped->context));
}

/* Memory that ends at an unreadable page, so that a kernel that overruns a tensor does not go unnoticed. */
static void *fenced(int64_t bytes) {
  int64_t page = sysconf(_SC_PAGESIZE), room = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + room, page, PROT_NONE)) fail("there is not enough memory for a tensor");
  return start + room - bytes;
}

static void *receive(void *data, int64_t bytes) {
  if (fread(data, 1, bytes, stdin) != (size_t)bytes) fail("the request is cut short");
  return data;
}

static piped_model open_model(const char *path, const tvm_ops_options *options) {
  void *library = dlopen(path, RTLD_NOW);
  const tvm_ops_model *(*get_model)(void) = library ? dlsym(library, "tvm_ops_get_model") : NULL;
  if (!get_model) fail(dlerror());
  piped_model piped = {get_model()};
  check(&piped, piped.model->create(options, &piped.context));
  return piped;
}

static tvm_ops_shape output_shape(const piped_model *piped, size_t index) {
  tvm_ops_shape shape;
  check(piped, piped->model->output_shape(piped->context, index, &shape));
  return shape;
}

static tvm_ops_buffer output_buffer(const piped_model *piped, size_t index) {
  tvm_ops_shape shape = output_shape(piped, index);
  int64_t bytes = piped->model->output(index)->element_bytes;
  for (size_t axis = 0; axis < shape.rank; axis++)
    if (__builtin_mul_overflow(bytes, shape.dims[axis], &bytes)) fail("there is not enough memory for an output");
  return (tvm_ops_buffer){fenced(bytes), bytes};
}

/* Read the inputs and make room for the outputs, or else share those of an artifact of the same model. */
static void prepare_model(piped_model *piped, const piped_model *other) {
  const tvm_ops_model *model = piped->model;
  const size_t inputs = model->input_count, outputs = model->output_count;
  piped->shapes = other ? other->shapes : fenced(inputs * sizeof *piped->shapes);
  piped->buffers = other ? other->buffers : fenced((inputs + outputs) * sizeof *piped->buffers);
  for (size_t index = 0; !other && index < inputs; index++) {
    size_t rank = model->input(index)->shape.rank;
    piped->shapes[index] = (tvm_ops_shape){rank, receive(fenced(rank * sizeof(int64_t)), rank * sizeof(int64_t))};
  }
  check(piped, model->prepare(piped->context, piped->shapes, inputs));
  if (other) return;
  for (size_t index = 0; index < inputs; index++) {
    int64_t bytes;
    receive(&bytes, sizeof bytes);
    piped->buffers[index] = (tvm_ops_buffer){receive(fenced(bytes), bytes), bytes};
  }
  for (size_t index = 0; index < outputs; index++)
    if (!model->output(index)->is_deferred) piped->buffers[inputs + index] = output_buffer(piped, index);
}

static void invoke_model(const piped_model *piped) {
  const tvm_ops_model *model = piped->model;
  check(piped, model->invoke(piped->context, piped->buffers, model->input_count + model->output_count));
}
