/* What the runtime's files share. */
#ifndef TVM_OPS_RUNTIME_H
#define TVM_OPS_RUNTIME_H

#include <time.h>

#include "model.h"
#include "steps.h"

enum { MOST_THREADS = 256 };

/* Artifacts of different releases share a pool, so these two structures only ever grow at the end. */
typedef struct {
  size_t size;
  tvm_ops_kernel *kernel;
  const int64_t *arguments;
  int64_t tasks, threads;
  int64_t grain; /* The fewest tasks that are worth claiming at once. */
  char *scratch;
  int64_t scratch_bytes; /* For each thread. */
} tvm_ops_job;

struct tvm_ops_pool {
  size_t size;
  int32_t (*run)(const tvm_ops_job *job);
};

static inline int32_t run_tasks(const tvm_ops_job *job, int64_t first, int64_t end, int thread) {
  uint8_t status = 0;
  job->kernel(job->arguments, first, end, job->scratch + thread * job->scratch_bytes, &status);
  return status;
}

typedef struct {
  char *data;
  int64_t bytes;
} block;

/* What a GPU does in the CPU's place. Functions that return int give -1 after an error. */
struct tvm_ops_device {
  int (*open)(tvm_ops_context *);
  void (*close)(tvm_ops_context *); /* Also frees the arenas. */
  char *(*grow)(tvm_ops_context *, block *memory, int64_t bytes, int keeps);
  int (*run)(tvm_ops_context *, int is_callers_memory, void *stream);
  int (*copy_output)(tvm_ops_context *, void *to, const char *from, size_t bytes);
  int (*wait)(tvm_ops_context *);
  int32_t (*number)(void);
};

typedef struct tvm_ops_queue tvm_ops_queue;

/* How far a context has come. */
typedef enum { UNUSABLE, CREATED, PREPARED, INVOKED } stage;

struct tvm_ops_context {
  const tvm_ops_program *program; /* Also tells this library's contexts from those of others, so it stays first. */
  tvm_ops_options options;
  stage stage;
  int64_t *dims, *symbols;
  char **tensors; /* By port. That of a deferred output is in an arena. */
  size_t *bytes;  /* By port, for the prepared shapes. It is 0 for a deferred output. */
  block *arenas, scratch;
  tvm_ops_life *lives; /* By launch. */
  const char *cause;   /* What a C operator has just failed with. */
  double *seconds;
  tvm_ops_status status;
  char error[1024];
  tvm_ops_queue *queue; /* The device's own state. */
};

/* NULL if memory is short. */
tvm_ops_context *tvm_ops_new_context(const tvm_ops_program *program);
void tvm_ops_free_context(tvm_ops_context *context);

/* Sets the context's error, and returns the status. */
__attribute__((format(printf, 3, 4))) tvm_ops_status tvm_ops_refuse(tvm_ops_context *context, tvm_ops_status status,
                                                                    const char *format, ...);

extern const tvm_ops_pool tvm_ops_own_pool;

int tvm_ops_default_threads(void);

/* Whether this CPU has a feature, named as in /proc/cpuinfo. */
int tvm_ops_cpu_has(const char *feature);

static inline int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#endif
