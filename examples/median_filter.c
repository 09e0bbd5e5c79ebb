/* A median filter along the last axis. c_operator.py registers it. */
#include <math.h>
#include <stdlib.h>

#include "tvm_ops_operator.h"

typedef struct {
  int64_t radius;
  float *padded; /* One row with its ends repeated, and then room to sort one window. */
} filter;

static int64_t row_length(const tvm_ops_node *node) { return node->inputs[0].shape[node->inputs[0].rank - 1]; }

static const char *init(tvm_ops_node *node) {
  filter *state = node->state = calloc(1, sizeof *state);
  if (!state) return "there is not enough memory";
  state->radius = node->attributes[0].ints[0];
  return NULL;
}

static const char *prepare(tvm_ops_node *node) {
  filter *state = node->state;
  free(state->padded);
  state->padded = malloc((row_length(node) + 4 * state->radius + 1) * sizeof(float));
  return state->padded ? NULL : "there is not enough memory";
}

static int compare(const void *a, const void *b) {
  float x = *(const float *)a, y = *(const float *)b;
  return (x > y) - (x < y);
}

static const char *run(tvm_ops_node *node) {
  const filter *state = node->state;
  const int64_t length = row_length(node), radius = state->radius, width = 2 * radius + 1;
  const float *x = node->inputs[0].data;
  float *y = node->outputs[0].data, *window = state->padded + length + 2 * radius;
  for (int64_t row = 0; row < node->inputs[0].size; row += length) {
    for (int64_t i = -radius; i < length + radius; i++) {
      state->padded[radius + i] = x[row + (i < 0 ? 0 : i < length ? i : length - 1)];
      if (isnan(state->padded[radius + i])) return "a NaN has no place in an order";
    }
    for (int64_t i = 0; i < length; i++) {
      for (int64_t k = 0; k < width; k++) window[k] = state->padded[i + k];
      qsort(window, width, sizeof(float), compare);
      y[row + i] = window[radius];
    }
  }
  return NULL;
}

static void release(void *state) {
  free(((filter *)state)->padded);
  free(state);
}
