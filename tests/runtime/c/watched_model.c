/* A model whose kernel is C, so that the sanitizer sees each element pass from thread to thread and layer to layer. */
#include "model.h"

enum { SIDE = 96, LAYERS = 6, ROW_BYTES = SIDE * sizeof(float) };

/* A row of the result is a column of the source, which every task of the layer before has written to. */
static void transpose(const int64_t *arguments, int64_t first, int64_t end, void *scratch, uint8_t *status) {
  const float *source = (const float *)arguments[0];
  float *result = (float *)arguments[1], *column = scratch;
  (void)status;
  for (int64_t row = first; row < end; row++) {
    for (int index = 0; index < SIDE; index++) column[index] = source[index * SIDE + row];
    for (int index = 0; index < SIDE; index++) result[row * SIDE + index] = column[index] + row;
  }
}

static int prepare(tvm_ops_context *context, int64_t *dims, int64_t *symbols) {
  dims[2] = dims[3] = SIDE;
  return 0;
}

static int run(tvm_ops_context *context, int64_t *dims, int64_t *symbols, char **tensors, const char *weights) {
  char *places[] = {tvm_ops_reserve(context, 0, SIDE * ROW_BYTES), tensors[1]}, *source = tensors[0];
  for (int layer = 0; layer < LAYERS; source = places[layer++ % 2]) {
    int64_t arguments[] = {(int64_t)source, (int64_t)places[layer % 2]};
    /* The work sets the thread count, so this changes from layer to layer. */
    if (tvm_ops_launch(context, 0, transpose, arguments, SIDE, 6000 << layer, ROW_BYTES)) return -1;
  }
  return 0;
}

static const int64_t square[] = {SIDE, SIDE};
static const tvm_ops_port ports[] = {{.name = "x", .element_bytes = 4, .shape = {2, square}},
                                     {.name = "y", .element_bytes = 4, .shape = {2, square}}};
static const tvm_ops_program program = {"any", (const char *[]){0}, 0, 1, 1, NULL, prepare, run};
const tvm_ops_contents tvm_ops_library = {1, 1, ports, (size_t[]){0, 2, 4}, (const tvm_ops_program *[]){&program, 0}};
