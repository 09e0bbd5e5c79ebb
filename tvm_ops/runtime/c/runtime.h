/* What the runtime's files share. */
#ifndef TVM_OPS_RUNTIME_H
#define TVM_OPS_RUNTIME_H

#include <time.h>

#include "model.h"

enum { MOST_THREADS = 256 };

/* Artifacts of different releases share a pool, so these two structures only ever grow at the end. */
typedef struct {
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

/* Whether this CPU has a feature, named as in /proc/cpuinfo. */
int tvm_ops_cpu_has(const char *feature);

static inline int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

#endif
