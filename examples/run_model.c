/* Runs a model of fixed shapes on files of raw elements, one for each input and then one for each output.
 *
 *   tvm-ops compile model.onnx -o model.so --header
 *   python -m ziglang cc run_model.c -I. model.so -Wl,-rpath,'$ORIGIN' -o run_model
 *   ./run_model x.bin y.bin
 *
 * For an ARM board, add `--target arm-neon` to the first command and `-target aarch64-linux-gnu` to the second.
 */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { TENSORS = MODEL_INPUT_COUNT + MODEL_OUTPUT_COUNT };

static const tvm_ops_model *model;
static tvm_ops_context *context;

static void fail(const char *what, const char *detail) {
  fprintf(stderr, "%s: %s\n", what, detail);
  exit(1);
}

static void check(tvm_ops_status status) {
  if (status != TVM_OPS_OK) fail("the model failed", model->error(context));
}

static tvm_ops_shape output_shape(size_t index) {
  tvm_ops_shape shape;
  check(model->output_shape(context, index, &shape));
  return shape;
}

static tvm_ops_buffer allocate(const tvm_ops_port *port, tvm_ops_shape shape) {
  tvm_ops_buffer buffer = {NULL, port->element_bytes};
  printf("%s: %s[", port->name, port->dtype);
  for (size_t axis = 0; axis < shape.rank; axis++) {
    printf("%s%lld", axis ? ", " : "", (long long)shape.dims[axis]);
    buffer.bytes *= (size_t)shape.dims[axis];
  }
  printf("]\n");
  if (buffer.bytes && !(buffer.data = malloc(buffer.bytes))) fail("there is not enough memory", port->name);
  return buffer;
}

static void read_file(const char *path, tvm_ops_buffer buffer) {
  FILE *file = fopen(path, "rb");
  if (!file) fail("cannot read", path);
  if (fread(buffer.data, 1, buffer.bytes, file) != buffer.bytes || fgetc(file) != EOF) fail("wrong file size", path);
  fclose(file);
}

static void write_file(const char *path, tvm_ops_buffer buffer) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(buffer.data, 1, buffer.bytes, file) != buffer.bytes || fclose(file)) fail("cannot write", path);
}

int main(int count, char **arguments) {
  if (count != 1 + TENSORS) fail("usage", "run_model INPUT.bin... OUTPUT.bin...");
  char **paths = arguments + 1;
  model = model_get_model();
  check(model->create(NULL, &context));
  printf("target: %s\n", model->target);

  /* A model with open dimensions would be given its actual shapes here. */
  tvm_ops_shape shapes[TENSORS];
  for (size_t index = 0; index < model->input_count; index++) shapes[index] = model->input(index)->shape;
  check(model->prepare(context, shapes, model->input_count));

  tvm_ops_buffer buffers[TENSORS] = {{NULL, 0}}, *outputs = buffers + model->input_count;
  for (size_t index = 0; index < model->input_count; index++)
    read_file(paths[index], buffers[index] = allocate(model->input(index), shapes[index]));
  for (size_t index = 0; index < model->output_count; index++)
    if (!model->output(index)->is_deferred) outputs[index] = allocate(model->output(index), output_shape(index));

  double *seconds = (double *)calloc(model->kernel_count, sizeof *seconds);
  check(model->time_kernels(context, seconds, model->kernel_count));
  check(model->invoke(context, buffers, TENSORS));

  for (size_t index = 0; index < model->output_count; index++) {
    if (model->output(index)->is_deferred) { /* Only now is its shape known. */
      outputs[index] = allocate(model->output(index), output_shape(index));
      check(model->copy_output(context, index, outputs[index].data, outputs[index].bytes));
    }
    write_file(paths[model->input_count + index], outputs[index]);
  }
  for (size_t index = 0; index < model->kernel_count; index++)
    printf("%9.3f ms  %s\n", 1e3 * seconds[index], model->kernel(index)->node);

  model->destroy(context);
  for (size_t index = 0; index < TENSORS; index++) free(buffers[index].data);
  free(seconds);
  return 0;
}
