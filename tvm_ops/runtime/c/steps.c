/* The init, prepare, run and free steps of an operator that is written in C. */
#include "steps.h"

#include <stdlib.h>
#include <string.h>

static const char *take_steps(tvm_ops_life *life, const tvm_ops_steps *steps, tvm_ops_node *node, const int64_t *sizes,
                              size_t bytes) {
  const char *failure;
  if (!life->steps && steps->init && (failure = steps->init(node))) {
    node->state = NULL;
    return failure;
  }
  life->steps = steps;
  if (steps->prepare && (!life->prepared_sizes || memcmp(life->prepared_sizes, sizes, bytes))) {
    free(life->prepared_sizes);
    life->prepared_sizes = NULL;
    if ((failure = steps->prepare(node))) return failure;
    if (!(life->prepared_sizes = malloc(bytes + 1))) return "there is not enough memory";
    memcpy(life->prepared_sizes, sizes, bytes);
  }
  return steps->run(node);
}

int tvm_ops_take_steps(tvm_ops_life *life, const tvm_ops_steps *steps, tvm_ops_node *node, const int64_t *sizes,
                       int count) {
  node->state = life->state;
  life->failure = take_steps(life, steps, node, sizes, count * sizeof *sizes);
  life->state = node->state;
  return life->failure != NULL;
}

void tvm_ops_end_life(tvm_ops_life *life) {
  if (life->steps && life->steps->free) life->steps->free(life->state);
  free(life->prepared_sizes);
}
