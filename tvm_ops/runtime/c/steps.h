/* What a context keeps for a node whose operator is written in C. */
#ifndef TVM_OPS_STEPS_H
#define TVM_OPS_STEPS_H

#include "tvm_ops_operator.h"

/* A kernel that asks for this much scratch gets its node's `tvm_ops_life` instead. */
enum { KEEPS_STATE = -1 };

typedef struct {
  const tvm_ops_steps *steps; /* NULL until init has succeeded. */
  void *state;
  int64_t *prepared_sizes; /* NULL until prepare has succeeded. */
  const char *failure;
} tvm_ops_life;

/* Takes the steps that are due. `sizes` are those of all the operands' axes. Returns whether one failed. */
int tvm_ops_take_steps(tvm_ops_life *life, const tvm_ops_steps *steps, tvm_ops_node *node, const int64_t *sizes,
                       int count);

void tvm_ops_end_life(tvm_ops_life *life);

#endif
