/* What the generated entry point and the runtime know of each other. */
#ifndef TVM_OPS_MODEL_H
#define TVM_OPS_MODEL_H

#include "float_mode.h"
#include "tvm_ops.h"

enum { CACHE_LINE = 64 };

/* Runs the tasks from `first` to before `end`. A check that fails writes its number to `status`. */
typedef void tvm_ops_kernel(const int64_t *arguments, int64_t first, int64_t end, void *scratch, uint8_t *status);

typedef struct tvm_ops_device tvm_ops_device;

/* The model for one target. `dims` lists those of all ports in order. The functions return -1 after an error. */
typedef struct {
  const char *target;
  const char *const *features; /* Ends with NULL. */
  size_t symbols, arenas, launches;
  const tvm_ops_kernel_info *kernels; /* By launch. */
  int (*prepare)(tvm_ops_context *, int64_t *dims, int64_t *symbols);
  int (*run)(tvm_ops_context *, int64_t *dims, int64_t *symbols, char **tensors, const char *weights);
  const tvm_ops_device *device; /* NULL if the CPU runs the kernels. */
} tvm_ops_program;

typedef struct {
  size_t inputs, outputs;
  const tvm_ops_port *ports;              /* The inputs, then the outputs. */
  const size_t *first_dims;               /* Where each port's start in `dims`, and then their count. */
  const tvm_ops_program *const *programs; /* The best comes first. Ends with NULL. */
} tvm_ops_contents;

extern const tvm_ops_contents tvm_ops_library;

/* Sets the context's error, with the status TVM_OPS_BAD_INPUT, and returns -1. */
__attribute__((format(printf, 2, 3))) int tvm_ops_fail(tvm_ops_context *context, const char *format, ...);

/* An arena of at least that size, whose contents are lost if it has to grow. NULL after an error. */
char *tvm_ops_reserve(tvm_ops_context *context, int arena, int64_t bytes);

/* An arena that holds one value, and where that is at present. */
typedef struct {
  int arena;
  char *data;
} tvm_ops_cell;

/* Gives a cell at least that size, and `keeps` its contents if asked to. Returns -1 after an error. */
int tvm_ops_resize(tvm_ops_context *context, tvm_ops_cell *cell, int64_t bytes, int keeps);

static inline void swap_cells(tvm_ops_cell *a, tvm_ops_cell *b) {
  tvm_ops_cell first = *a;
  *a = *b;
  *b = first;
}

/* The kernel's status, or -1 after an error. `work` is a rough count of cycles. */
int tvm_ops_launch(tvm_ops_context *context, int number, tvm_ops_kernel *kernel, const int64_t *arguments,
                   int64_t tasks, int64_t work, int64_t scratch_bytes);

void tvm_ops_deliver(tvm_ops_context *context, int output, const char *data);

/* Arithmetic on sizes, which may come from data. It saturates, and never traps. */

static inline int64_t saturated(int is_negative) { return is_negative ? INT64_MIN : INT64_MAX; }

static inline int64_t size_add(int64_t a, int64_t b) {
  int64_t sum;
  return __builtin_add_overflow(a, b, &sum) ? saturated(a < 0) : sum;
}

static inline int64_t size_sub(int64_t a, int64_t b) {
  int64_t difference;
  return __builtin_sub_overflow(a, b, &difference) ? saturated(a < 0) : difference;
}

static inline int64_t size_mul(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? saturated((a < 0) != (b < 0)) : product;
}

static inline int64_t size_div(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? size_sub(0, a) : a / b; }

static inline int64_t size_mod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static inline int64_t size_floor_div(int64_t a, int64_t b) {
  return size_div(a, b) - (size_mod(a, b) != 0 && (a < 0) != (b < 0));
}

static inline int64_t size_floor_mod(int64_t a, int64_t b) {
  int64_t remainder = size_mod(a, b);
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static inline int64_t size_of_float(double x) { return x > -0x1p63 && x < 0x1p63 ? (int64_t)x : saturated(!(x > 0)); }

/* The offset after a slot of the arena. */
static inline int64_t next_slot(int64_t offset, int64_t bytes) {
  return size_add(size_add(offset, bytes), CACHE_LINE - 1) & -CACHE_LINE;
}

typedef union {
  int64_t bits;
  double value;
} float_bits;

static inline double float_of_bits(int64_t bits) { return (float_bits){.bits = bits}.value; }

static inline int64_t bits_of_float(double value) { return (float_bits){.value = value}.bits; }

#endif
