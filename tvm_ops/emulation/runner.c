/* Runs an artifact once, through its C interface: `runner LIBRARY THREADS`. All numbers are int64.
 *
 * Standard input has the dimensions of all inputs, and then each input's byte count and bytes. Standard output gets
 * each output's dimensions and bytes. If the model refuses, the status is 1 and standard error has the reason.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tvm_ops.h"

static const tvm_ops_model *model;
static tvm_ops_context *context;

static void fail(const char *reason) {
  fputs(reason, stderr);
  exit(1);
}

static void check(tvm_ops_status status) {
  if (status) fail(model->error(context));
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

static int64_t number(void) {
  int64_t value;
  receive(&value, sizeof value);
  return value;
}

static tvm_ops_shape output_shape(size_t index) {
  tvm_ops_shape shape;
  check(model->output_shape(context, index, &shape));
  return shape;
}

static tvm_ops_buffer output_buffer(size_t index) {
  tvm_ops_shape shape = output_shape(index);
  int64_t bytes = model->output(index)->element_bytes;
  for (size_t axis = 0; axis < shape.rank; axis++)
    if (__builtin_mul_overflow(bytes, shape.dims[axis], &bytes)) fail("there is not enough memory for an output");
  return (tvm_ops_buffer){fenced(bytes), bytes};
}

int main(int count, char **arguments) {
  if (count != 3) fail("usage: runner LIBRARY THREADS");
  void *library = dlopen(arguments[1], RTLD_NOW);
  const tvm_ops_model *(*get_model)(void) = library ? dlsym(library, "tvm_ops_get_model") : NULL;
  if (!get_model) fail(dlerror());
  model = get_model();
  check(model->create(&(tvm_ops_options){.size = sizeof(tvm_ops_options), .threads = atoi(arguments[2])}, &context));

  const size_t inputs = model->input_count, outputs = model->output_count;
  tvm_ops_shape *shapes = fenced(inputs * sizeof *shapes);
  for (size_t index = 0; index < inputs; index++) {
    size_t rank = model->input(index)->shape.rank;
    shapes[index] = (tvm_ops_shape){rank, receive(fenced(rank * sizeof(int64_t)), rank * sizeof(int64_t))};
  }
  check(model->prepare(context, shapes, inputs));

  tvm_ops_buffer *buffers = fenced((inputs + outputs) * sizeof *buffers), *results = buffers + inputs;
  for (size_t index = 0; index < inputs; index++) {
    int64_t bytes = number();
    buffers[index] = (tvm_ops_buffer){receive(fenced(bytes), bytes), bytes};
  }
  for (size_t index = 0; index < outputs; index++)
    if (!model->output(index)->is_deferred) results[index] = output_buffer(index);
  check(model->invoke(context, buffers, inputs + outputs));

  for (size_t index = 0; index < outputs; index++) {
    if (model->output(index)->is_deferred) {
      results[index] = output_buffer(index);
      check(model->copy_output(context, index, results[index].data, results[index].bytes));
    }
    tvm_ops_shape shape = output_shape(index);
    fwrite(shape.dims, sizeof *shape.dims, shape.rank, stdout);
    fwrite(results[index].data, 1, results[index].bytes, stdout);
  }
  model->destroy(context);
  return 0;
}
