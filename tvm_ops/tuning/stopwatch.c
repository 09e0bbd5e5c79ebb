/* Times artifacts of one model in turns, so that a drift in the machine's speed meets all alike.
 *
 *     stopwatch THREADS SECONDS TURNS WARM-UPS RUNS BY-KERNEL [LIBRARY WEIGHTS-OFFSET WEIGHTS-BYTES]... < inputs
 *
 * A run that takes more than SECONDS ends the process. Standard output gets doubles: the count of threads, and then
 * for each library, turn and run the seconds of each kernel or, if BY-KERNEL is 0, of the whole call.
 */
#include <sys/syscall.h>
#include <time.h>

#include "piped.h"

enum { HUGE_PAGE = 2 << 20, OPTIONS = 7 };

typedef struct {
  piped_model piped;
  size_t columns;
  double *seconds;
} contender;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* As `tvm_ops.load` does it, with the weights in huge pages and a private copy of the code. The file's own pages would
 * lie in the same sets of the caches in every process, which makes one of two equal files a percent slower. */
static piped_model load(const char *path, size_t code_bytes, size_t weights_bytes, tvm_ops_options options) {
  char *code = fenced(code_bytes), *weights = fenced(weights_bytes + 2 * HUGE_PAGE), copy_path[32];
  weights += -(uintptr_t)weights % HUGE_PAGE;
  if (weights_bytes >= HUGE_PAGE) madvise(weights, weights_bytes, MADV_HUGEPAGE);
  FILE *file = fopen(path, "rb");
  if (!file || fread(code, 1, code_bytes, file) != code_bytes) fail("cannot read the library");
  if (fread(weights, 1, weights_bytes, file) != weights_bytes) fail("cannot read the weights");
  fclose(file);
  /* It stays open, or the loader would take the next one's path for the same library. */
  int copy = syscall(SYS_memfd_create, "trial", 0);
  if (copy < 0 || write(copy, code, code_bytes) != (ssize_t)code_bytes) fail("cannot copy the library");
  snprintf(copy_path, sizeof copy_path, "/proc/self/fd/%d", copy);
  options.weights = weights;
  return open_model(copy_path, &options);
}

int main(int count, char **arguments) {
  if (count < OPTIONS + 3) fail("stopwatch: too few arguments");
  const int limit = atoi(arguments[2]), turns = atoi(arguments[3]), warm_ups = atoi(arguments[4]);
  const int runs = atoi(arguments[5]), by_kernel = atoi(arguments[6]), libraries = (count - OPTIONS) / 3;
  tvm_ops_options options = {.size = sizeof options, .threads = atoi(arguments[1])};
  contender all[libraries];

  for (int index = 0; index < libraries; index++) {
    char **library = arguments + OPTIONS + 3 * index;
    contender *each = &all[index];
    each->piped = load(library[0], atoll(library[1]), atoll(library[2]), options);
    options.pool = all[0].piped.model->pool;
    prepare_model(&each->piped, index ? &all[0].piped : NULL);
    each->columns = by_kernel ? each->piped.model->kernel_count : 1;
    each->seconds = fenced(sizeof(double) * turns * runs * each->columns);
    alarm(limit);
    invoke_model(&each->piped); /* This one finds its memory. */
    alarm(0);
  }

  /* Always in the same order. L3 takes many runs to settle, so one that ever followed itself would seem faster. */
  for (int turn = 0; turn < turns; turn++)
    for (contender *each = all; each < all + libraries; each++) {
      const piped_model *piped = &each->piped;
      alarm(limit);
      /* The others have taken its place in the caches. */
      for (int run = 0; run < warm_ups; run++) invoke_model(piped);
      for (int run = 0; run < runs; run++) {
        double *row = each->seconds + (turn * runs + run) * each->columns, start = now();
        if (by_kernel) check(piped, piped->model->time_kernels(piped->context, row, each->columns));
        invoke_model(piped);
        if (!by_kernel) *row = now() - start;
      }
      check(piped, piped->model->time_kernels(piped->context, NULL, 0));
    }
  alarm(0);

  double threads = options.threads ? options.threads : all[0].piped.model->default_threads();
  fwrite(&threads, sizeof threads, 1, stdout);
  for (contender *each = all; each < all + libraries; each++)
    fwrite(each->seconds, sizeof(double), turns * runs * each->columns, stdout);
  return 0;
}
