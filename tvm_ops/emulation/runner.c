/* Runs an artifact once, through its C interface: `runner LIBRARY THREADS SECONDS < inputs`.
 *
 * Standard output gets each output's dimensions and bytes. Unless SECONDS is 0, a longer run ends the process.
 */
#include "piped.h"

int main(int count, char **arguments) {
  if (count != 4) fail("usage: runner LIBRARY THREADS SECONDS");
  tvm_ops_options options = {.size = sizeof options, .threads = atoi(arguments[2])};
  piped_model piped = open_model(arguments[1], &options);
  const tvm_ops_model *model = piped.model;
  prepare_model(&piped, NULL);
  alarm(atoi(arguments[3]));
  invoke_model(&piped);
  alarm(0);

  for (size_t index = 0; index < model->output_count; index++) {
    tvm_ops_buffer result = piped.buffers[model->input_count + index];
    if (model->output(index)->is_deferred) {
      result = output_buffer(&piped, index);
      check(&piped, model->copy_output(piped.context, index, result.data, result.bytes));
    }
    tvm_ops_shape shape = output_shape(&piped, index);
    fwrite(shape.dims, sizeof *shape.dims, shape.rank, stdout);
    fwrite(result.data, 1, result.bytes, stdout);
  }
  model->destroy(piped.context);
  return 0;
}
