/* Every query, and every mistake that a caller can make, on `small_model`. */
#include <string.h>

#include "expect.h"
#include "tvm_ops.h"

#define FAILS(call, status, words) EXPECT(model->call == (status) && strstr(model->error(context), words))
#define WORKS(call) EXPECT(model->call == TVM_OPS_OK && !*model->error(context))

static const tvm_ops_model *model;
static tvm_ops_context *context;
static float x[2 * 48] = {1, 0, 1}, y[2 * 48], z[2 * 2 * 48];
static const int64_t dims[] = {2, 48};
static const tvm_ops_shape two_rows = {2, dims};

static void queries(void) {
  EXPECT(model->size >= sizeof *model && model->version >= 1 && TVM_OPS_HAS(model, time_kernels) && model->target);
  EXPECT(model->input_count == 1 && model->output_count == 2 && model->default_threads() >= 1);
  const tvm_ops_port *input = model->input(0), *last = model->output(1);
  EXPECT(!strcmp(input->name, "x") && !strcmp(input->dtype, "float32"));
  EXPECT(input->element_bytes == 4 && input->dlpack_code == 2 && !input->is_deferred);
  EXPECT(input->shape.rank == 2 && input->shape.dims[0] == -1 && input->shape.dims[1] == 48);
  EXPECT(!strcmp(input->dim_names[0], "n") && !input->dim_names[1]);
  EXPECT(!strcmp(last->name, "z") && last->is_deferred && last->shape.rank == 3 && last->shape.dims[1] == -1);
  for (size_t index = 0; index < model->kernel_count; index++) {
    const tvm_ops_kernel_info *kernel = model->kernel(index);
    EXPECT(!strncmp(kernel->name, "kernel_", 7) && strstr(kernel->node, "node") && *kernel->implementation);
  }
  EXPECT(!model->input(1) && !model->output(2) && !model->kernel(model->kernel_count) && !model->input((size_t)-1));
}

static void no_context(void) {
  tvm_ops_shape shape;
  EXPECT(model->create(NULL, NULL) == TVM_OPS_BAD_CALL && strstr(model->error(NULL), "NULL"));
  EXPECT(model->prepare(NULL, &two_rows, 1) == TVM_OPS_BAD_CALL && model->invoke(NULL, NULL, 3) == TVM_OPS_BAD_CALL);
  EXPECT(model->output_shape(NULL, 0, &shape) == TVM_OPS_BAD_CALL && model->time_kernels(NULL, NULL, 0));
  EXPECT(model->copy_output(NULL, 1, z, sizeof z) == TVM_OPS_BAD_CALL);
  model->destroy(NULL);
}

static void refused(tvm_ops_options options, const char *words) {
  FAILS(create(&options, &context), TVM_OPS_BAD_CALL, words);
  FAILS(prepare(context, &two_rows, 1), TVM_OPS_BAD_CALL, words);
  model->destroy(context);
}

static void wrong_shapes(void) {
  tvm_ops_shape shape;
  FAILS(prepare(context, NULL, 1), TVM_OPS_BAD_CALL, "the shapes are NULL");
  FAILS(prepare(context, &two_rows, 2), TVM_OPS_BAD_CALL, "is 2, and must be 1");
  FAILS(prepare(context, &(tvm_ops_shape){2, NULL}, 1), TVM_OPS_BAD_CALL, "'x' are NULL");
  FAILS(prepare(context, &(tvm_ops_shape){1, dims}, 1), TVM_OPS_BAD_INPUT, "must have rank 2");
  FAILS(prepare(context, &model->input(0)->shape, 1), TVM_OPS_BAD_INPUT, "negative size -1 along axis 0");
  FAILS(prepare(context, &(tvm_ops_shape){2, (int64_t[]){2, 47}}, 1), TVM_OPS_BAD_INPUT, "must have 48");
  FAILS(output_shape(context, 0, &shape), TVM_OPS_BAD_CALL, "call prepare first");
  FAILS(invoke(context, NULL, 3), TVM_OPS_BAD_CALL, "call prepare first");
  WORKS(prepare(context, &two_rows, 1));
  FAILS(output_shape(context, 2, &shape), TVM_OPS_BAD_CALL, "no output 2");
  FAILS(output_shape(context, 0, NULL), TVM_OPS_BAD_CALL, "NULL");
  WORKS(output_shape(context, 1, &shape));
  EXPECT(shape.rank == 3 && shape.dims[1] == -1);
}

static void wrong_buffer(tvm_ops_buffer output, const char *words) {
  tvm_ops_buffer buffers[3] = {{x, sizeof x}, output};
  FAILS(invoke(context, buffers, 3), TVM_OPS_BAD_CALL, words);
  FAILS(copy_output(context, 1, z, sizeof z), TVM_OPS_BAD_CALL, "call invoke first");
}

static void a_timed_run(void) {
  tvm_ops_buffer buffers[3] = {{x, sizeof x}, {y, sizeof y}};
  tvm_ops_shape shape;
  double seconds[32] = {0};
  FAILS(invoke(context, NULL, 3), TVM_OPS_BAD_CALL, "the buffers are NULL");
  FAILS(invoke(context, buffers, 2), TVM_OPS_BAD_CALL, "is 2, and must be 3");
  FAILS(time_kernels(context, seconds, 0), TVM_OPS_BAD_CALL, "the count of times is 0");
  FAILS(time_kernels(context, NULL, model->kernel_count), TVM_OPS_BAD_CALL, "NULL");
  WORKS(time_kernels(context, seconds, model->kernel_count));
  WORKS(invoke(context, buffers, 3));
  WORKS(time_kernels(context, NULL, 0));
  EXPECT(seconds[0] > 0 && seconds[model->kernel_count] == 0);
  EXPECT(y[48] > 0.6931f && y[48] < 0.6932f); /* A row of zeros gives log(2). */
  WORKS(output_shape(context, 1, &shape));
  EXPECT(shape.dims[0] == 2 && shape.dims[1] == 2 && shape.dims[2] == 48);
  FAILS(copy_output(context, 2, z, sizeof z), TVM_OPS_BAD_CALL, "no output 2");
  FAILS(copy_output(context, 0, z, sizeof z), TVM_OPS_BAD_CALL, "not deferred");
  FAILS(copy_output(context, 1, NULL, sizeof z), TVM_OPS_BAD_CALL, "'z' is NULL");
  FAILS(copy_output(context, 1, z, sizeof z - 1), TVM_OPS_BAD_CALL, "has 767 bytes, and must have 768");
  WORKS(copy_output(context, 1, z, sizeof z));
  EXPECT(z[0] != 0 && z[0] == z[48]); /* Both nonzero elements are in row 0. */
}

int main(void) {
  model = tvm_ops_get_model();
  queries();
  no_context();
  refused((tvm_ops_options){.threads = 1}, "size is 0");
  refused((tvm_ops_options){.size = sizeof(tvm_ops_options), .threads = (size_t)-1}, "at most 256");
  refused((tvm_ops_options){.size = sizeof(tvm_ops_options), .weights = (char *)x + 1}, "aligned to 64");
  WORKS(create(&(tvm_ops_options){.size = sizeof(tvm_ops_options), .threads = 2}, &context));
  wrong_shapes();
  a_timed_run();
  wrong_buffer((tvm_ops_buffer){NULL, sizeof y}, "'y' is NULL");
  wrong_buffer((tvm_ops_buffer){y, sizeof y - 1}, "has 383 bytes, and must have 384");
  wrong_buffer((tvm_ops_buffer){(char *)z + 1, sizeof y}, "aligned to 4");
  wrong_buffer((tvm_ops_buffer){x + 95, sizeof y}, "'y' overlaps 'x'");
  model->destroy(context);
  return 0;
}
