/* A program of a later release, in whose header each structure ends with a field named `later`. */
#include <string.h>

#include "expect.h"
#include "tvm_ops.h"

int main(void) {
  const tvm_ops_model *model = tvm_ops_get_model();
  EXPECT(model->version < TVM_OPS_VERSION && TVM_OPS_HAS(model, time_kernels) && !TVM_OPS_HAS(model, later));
  EXPECT(!TVM_OPS_HAS(model->output(1), later) && !strcmp(model->output(1)->name, "z"));
  EXPECT(!TVM_OPS_HAS(model->kernel(1), later) && !strncmp(model->kernel(1)->name, "kernel_", 7));

  tvm_ops_context *context;
  tvm_ops_options options = {.size = sizeof options, .threads = 2, .later = 1};
  EXPECT(model->create(&options, &context) == TVM_OPS_UNSUPPORTED && strstr(model->error(context), "an option"));
  model->destroy(context);

  float x[48] = {0}, y[48];
  options.later = 0;
  EXPECT(!model->create(&options, &context));
  EXPECT(!model->prepare(context, &(tvm_ops_shape){2, (int64_t[]){1, 48}}, 1));
  EXPECT(!model->invoke(context, (tvm_ops_buffer[3]){{x, sizeof x}, {y, sizeof y}}, 3));
  EXPECT(y[0] > 0.6931f && y[0] < 0.6932f);
  model->destroy(context);
  return 0;
}
