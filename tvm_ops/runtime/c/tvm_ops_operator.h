/* What an operator that is written in C sees of its node. */
#ifndef TVM_OPS_OPERATOR_H
#define TVM_OPS_OPERATOR_H

#include <stddef.h>
#include <stdint.h>

/* Dense, row-major, and aligned for its element type. An optional input that the node lacks has no dtype. */
typedef struct {
  void *data;
  const char *dtype; /* As NumPy names it. */
  int rank;
  const int64_t *shape;
  int64_t size;    /* The number of elements. */
  int is_constant; /* Whether it holds the same elements in every call. */
} tvm_ops_operand;

/* Integers are in both lists. An attribute that is None has a count of 0 and no text. */
typedef struct {
  const char *name;
  int64_t count;
  const int64_t *ints;
  const double *floats;
  const char *text;
} tvm_ops_attribute;

/* It and what it points to are valid only during a step, but for `state`. */
typedef struct {
  int input_count, output_count, attribute_count;
  const tvm_ops_operand *inputs, *outputs;
  const tvm_ops_attribute *attributes; /* In the order of the Python function's keyword-only parameters. */
  void *state;                         /* Starts as NULL. Each node has its own in each context. */
} tvm_ops_node;

/* Returns NULL, or else a message with which the call of the model fails. */
typedef const char *tvm_ops_step(tvm_ops_node *node);

typedef struct {
  tvm_ops_step *init, *prepare, *run;
  void (*free)(void *state);
} tvm_ops_steps;

#endif
