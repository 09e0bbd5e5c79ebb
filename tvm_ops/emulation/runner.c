/* Runs an artifact once, through its C interface: `runner LIBRARY THREADS`. All numbers are int64.
 *
 * Standard input has the counts of inputs, of outputs and of the inputs' dimensions; those dimensions; each input's
 * byte count and bytes; and each output's rank and element size. Standard output gets each output's dimensions and
 * bytes. If the model refuses, the status is 1 and standard error has the reason.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tvm_ops.h"

static void *library;

static void fail(const char *reason) {
  fputs(reason, stderr);
  exit(1);
}

static void *find(const char *name) {
  void *function = dlsym(library, name);
  if (!function) fail(dlerror());
  return function;
}
#define ARTIFACT(name) ((__typeof__(name) *)find(#name))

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

typedef struct {
  int64_t rank, itemsize;
} output;

/* Negative while a dimension depends on data. */
static int64_t bytes_of(output port, const int64_t *shape) {
  int64_t bytes = port.itemsize;
  for (int axis = 0; axis < port.rank; axis++) {
    if (shape[axis] < 0) return -1;
    if (__builtin_mul_overflow(bytes, shape[axis], &bytes)) fail("there is not enough memory for an output");
  }
  return bytes;
}

int main(int count, char **arguments) {
  if (count != 3) fail("usage: runner LIBRARY THREADS");
  if (!(library = dlopen(arguments[1], RTLD_NOW))) fail(dlerror());
  tvm_ops_options options = {.size = sizeof options, .threads = atoi(arguments[2])};
  tvm_ops_context *context = ARTIFACT(tvm_ops_create)(&options);
  if (!context) fail("there is not enough memory to run the model");

  int64_t inputs = number(), outputs = number(), dims_bytes = number() * sizeof(int64_t);
  if (ARTIFACT(tvm_ops_prepare)(context, receive(fenced(dims_bytes), dims_bytes))) fail(ARTIFACT(tvm_ops_error)(context));
  void **tensors = fenced((inputs + outputs) * sizeof(void *)), **results = tensors + inputs;
  for (int index = 0; index < inputs; index++) {
    int64_t bytes = number();
    tensors[index] = receive(fenced(bytes), bytes);
  }
  output *ports = receive(fenced(outputs * sizeof(output)), outputs * sizeof(output));
  for (int index = 0; index < outputs; index++) {
    int64_t bytes = bytes_of(ports[index], ARTIFACT(tvm_ops_output_shape)(context, index));
    results[index] = bytes < 0 ? NULL : fenced(bytes);
  }

  if (ARTIFACT(tvm_ops_invoke)(context, tensors)) fail(ARTIFACT(tvm_ops_error)(context));
  for (int index = 0; index < outputs; index++) {
    const int64_t *shape = ARTIFACT(tvm_ops_output_shape)(context, index);
    int64_t bytes = bytes_of(ports[index], shape);
    if (!results[index]) ARTIFACT(tvm_ops_copy_output)(context, index, results[index] = fenced(bytes));
    fwrite(shape, sizeof *shape, ports[index].rank, stdout);
    fwrite(results[index], 1, bytes, stdout);
  }
  ARTIFACT(tvm_ops_free)(context);
  return 0;
}
