/* Moments that chance rarely brings about. The pool is included, so that hiring a worker can be made slow. */
#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

static int create_slowly(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
  int status = pthread_create(thread, attributes, start, argument);
  usleep(50000);
  return status;
}
#define pthread_create create_slowly
#include "pool.c"

enum { TASKS = 64 };
static void (*action)(int is_caller);
static pthread_t caller;
static atomic_int stage_reached, calls;

static void kernel(const int64_t *arguments, int64_t first, int64_t end, void *scratch, uint8_t *status) {
  (void)arguments, (void)first, (void)end, (void)scratch, (void)status;
  action(pthread_equal(pthread_self(), caller));
}

static void launch(void (*each_claim)(int is_caller), int64_t tasks) {
  action = each_claim, caller = pthread_self(), stage_reached = 0;
  EXPECT(!tvm_ops_own_pool.run(&(tvm_ops_job){sizeof(tvm_ops_job), kernel, NULL, tasks, 2, 1, NULL, 0}));
}

static void count_call(int is_caller) { (void)is_caller, calls++; }

/* Neither thread goes on, so the job is open and has tasks left when the child starts. */
static void fork_once(int is_caller) {
  while (!is_caller && !stage_reached) usleep(100);
  if (stage_reached) return;
  pid_t child = fork();
  if (!child) {
    alarm(20);
    launch(count_call, 1);
    _exit(calls != 1);
  }
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  stage_reached = 1;
}

static int wanted_rounding;

static void check_rounding(int is_caller) {
  volatile float one = 1, little = 1e-10f;
  EXPECT((one + little > 1) == (wanted_rounding == FE_UPWARD));
  if (!is_caller) stage_reached = 1;
  while (!stage_reached) usleep(100);
}

int main(int count, char **arguments) {
  EXPECT(count == 2);
  if (!strcmp(arguments[1], "fork")) launch(fork_once, TASKS);
  else
    for (int turn = 0; turn < 3; turn++) {
      fesetround(wanted_rounding = turn == 1 ? FE_UPWARD : FE_TONEAREST);
      launch(check_rounding, TASKS);
    }
  return 0;
}
