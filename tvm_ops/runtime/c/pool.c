/* The thread pool.
 *
 * Each thread starts on its own share of the tasks, so that it meets the same rows from layer to layer, and may then help
 * with the others'. Tasks are claimed, never assigned: the caller waits for no worker that has not begun, and a job
 * ends even if no worker exists.
 *
 * All data passes through the gate, on any memory model. The caller's opening releases the job and its inputs, which
 * a worker acquires by entering. Leaving releases the worker's results, and the caller acquires those of all by
 * reading a closed, empty gate. A claim hands over no data, so it needs no order. Atomics that name no order are
 * sequentially consistent. */
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime.h"

enum { SPIN_NANOSECONDS = 1000000, SPINS_PER_YIELD = 256 };

/* The gate is one word, so that a worker enters a job atomically or not at all. From the lowest bit up it holds the
 * workers inside, the job's thread count, which is 0 once the job is closed, and the job's serial number. */
enum { FIELD_BITS = 16, FIELD_MASK = (1 << FIELD_BITS) - 1 };
static int workers_inside(uint64_t gate) { return gate & FIELD_MASK; }
static int threads_wanted(uint64_t gate) { return gate >> FIELD_BITS & FIELD_MASK; }
static uint64_t serial_number(uint64_t gate) { return gate >> 2 * FIELD_BITS; }

typedef struct {
  _Alignas(2 * CACHE_LINE) _Atomic int64_t next; /* Two lines, as CPUs fetch them in pairs. */
  _Atomic int64_t end;
  _Alignas(2 * CACHE_LINE) atomic_int is_asleep;
  pthread_t thread;
} member;

static struct {
  _Alignas(2 * CACHE_LINE) _Atomic uint64_t gate;
  tvm_ops_job job;
  uint64_t float_mode; /* The caller's, or a result would depend on who claimed its task. */
  atomic_int status;
  _Alignas(2 * CACHE_LINE) atomic_int is_stopping;
  _Alignas(2 * CACHE_LINE) _Atomic pid_t holder; /* The process in which a caller has the pool, or 0. */
  pid_t home;                                    /* The process in which the workers live. */
  int size;                                      /* The caller's place, and the workers. */
  member members[MOST_THREADS];
} pool;

#if defined(__x86_64__)
static void pause_core(void) { __builtin_ia32_pause(); }
static void prefetch_to_write(const void *line) { __asm__ volatile("prefetchw (%0)" : : "r"(line)); }
#else
static void pause_core(void) { __asm__ volatile("isb"); } /* `yield` takes no time on a core with one thread. */
static void prefetch_to_write(const void *line) { __builtin_prefetch(line, 1); }
#endif

static void relax(unsigned spins) {
  pause_core();
  /* With more threads than cores, the one that is awaited may need this core. */
  if (spins % SPINS_PER_YIELD == 0) sched_yield();
}

static int64_t start_of_share(const tvm_ops_job *job, int index) { return job->tasks * index / job->threads; }

static void finish_share(const tvm_ops_job *job, member *share, int self) {
  int64_t first = atomic_load_explicit(&share->next, memory_order_relaxed);
  int64_t end = atomic_load_explicit(&share->end, memory_order_relaxed);
  while (first < end) {
    /* Claims shrink towards the end, so that threads finish together. */
    int64_t count = (end - first) / 3 > job->grain ? (end - first) / 3 : job->grain;
    int64_t last = first + count < end ? first + count : end;
    if (!atomic_compare_exchange_weak_explicit(&share->next, &first, last, memory_order_relaxed, memory_order_relaxed))
      continue;
    int32_t status = run_tasks(job, first, last, self);
    if (status) pool.status = status;
    first = last;
  }
}

/* Whoever begins on a share finishes it, and the caller begins on any that nobody has. Beyond that, help is for long
 * jobs only: a task that moves takes its data to another core's cache, from which the next layer must fetch it back. */
static void work_on_job(int self) {
  const tvm_ops_job job = pool.job;
  finish_share(&job, &pool.members[self], self);
  if (self && job.tasks / job.threads < 2 * job.grain) return;
  if (!self) prefetch_to_write(&pool.gate);
  for (int offset = 1; offset < job.threads; offset++) {
    const int index = (self + offset) % job.threads;
    int64_t first = atomic_load_explicit(&pool.members[index].next, memory_order_relaxed);
    if (first == start_of_share(&job, index) || start_of_share(&job, index + 1) - first >= job.grain)
      finish_share(&job, &pool.members[index], self);
  }
}

static void sleep_until_wanted(int self, uint64_t served) {
  atomic_int *is_asleep = &pool.members[self].is_asleep;
  /* Sequentially consistent with the caller, which opens the gate and then looks for sleepers. */
  *is_asleep = 1;
  uint64_t gate = pool.gate;
  if ((serial_number(gate) == served || self >= threads_wanted(gate)) && !pool.is_stopping)
    syscall(SYS_futex, is_asleep, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
  *is_asleep = 0;
}

static void wake(member *worker) {
  if (worker->is_asleep && atomic_exchange(&worker->is_asleep, 0))
    syscall(SYS_futex, &worker->is_asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void *serve(void *argument) {
  const int self = (int)(intptr_t)argument;
  uint64_t served = UINT64_MAX;
  int64_t idle_since = 0;
  for (unsigned spins = 1; !pool.is_stopping; spins++) {
    uint64_t gate = pool.gate;
    if (serial_number(gate) != served && self < threads_wanted(gate)) {
      prefetch_to_write(&pool.members[self]); /* So that it arrives while the gate does. */
      if (!atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1)) continue;
      switch_float_mode(pool.float_mode);
      work_on_job(self);
      pool.gate--;
      served = serial_number(gate);
      spins = idle_since = 0;
      continue;
    }
    relax(spins);
    if (spins % SPINS_PER_YIELD) continue;
    int64_t now = nanoseconds();
    if (!idle_since) idle_since = now;
    if (now - idle_since < SPIN_NANOSECONDS * 9 / 10) continue;
    sleep_until_wanted(self, served);
    spins = idle_since = 0;
  }
  return NULL;
}

/* A fork keeps none of the threads, and perhaps a holder that will never let go. Going by the process id copes with
 * both. pthread_atfork would not do: its handlers may outlive this library. */
static int take_pool(void) {
  pid_t self = getpid(), holder = pool.holder;
  if (holder == self || !atomic_compare_exchange_strong(&pool.holder, &holder, self)) return 0;
  if (pool.home != self) {
    pool.home = self;
    pool.size = 1;
    pool.gate = 0; /* The fork may have caught a job open, which new workers must not enter. */
  }
  return 1;
}

static void hire(int threads) {
  /* Signals are for the application's threads. But a fault that is blocked would kill it, and skip its handler. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP};
  sigset_t blocked, own;
  sigfillset(&blocked);
  for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) sigdelset(&blocked, faults[index]);
  pthread_sigmask(SIG_SETMASK, &blocked, &own);
  for (; pool.size < threads; pool.size++)
    if (pthread_create(&pool.members[pool.size].thread, NULL, serve, (void *)(intptr_t)pool.size)) break;
  pthread_sigmask(SIG_SETMASK, &own, NULL);
}

static int32_t run_job(const tvm_ops_job *job) {
  /* The workers serve one caller at a time. Another one has a core of its own to work on. */
  if (!take_pool()) return run_tasks(job, 0, job->tasks, 0);
  const int threads = job->threads < MOST_THREADS ? job->threads : MOST_THREADS; /* A later release may ask for more. */
  if (pool.size < threads) hire(threads);
  uint64_t serial = serial_number(atomic_load_explicit(&pool.gate, memory_order_relaxed)) + 1;
  tvm_ops_job posted = *job;
  posted.threads = threads;
  for (int index = 0; index < threads; index++) {
    atomic_store_explicit(&pool.members[index].next, start_of_share(&posted, index), memory_order_relaxed);
    atomic_store_explicit(&pool.members[index].end, start_of_share(&posted, index + 1), memory_order_relaxed);
  }
  pool.job = posted;
  pool.float_mode = float_mode();
  atomic_store_explicit(&pool.status, 0, memory_order_relaxed);
  pool.gate = serial << 2 * FIELD_BITS | (uint64_t)threads << FIELD_BITS;
  for (int index = 1; index < threads; index++) wake(&pool.members[index]);

  work_on_job(0);
  uint64_t gate = atomic_fetch_and(&pool.gate, ~((uint64_t)FIELD_MASK << FIELD_BITS));
  for (unsigned spins = 1; workers_inside(gate); spins++) {
    relax(spins);
    gate = pool.gate;
  }
  int32_t status = pool.status;
  atomic_store_explicit(&pool.holder, 0, memory_order_release);
  return status;
}

/* Workers must not outlive their code. The pool stays taken, so a late caller runs alone. */
__attribute__((destructor)) static void dismiss_workers(void) {
  if (!take_pool()) return;
  pool.is_stopping = 1;
  for (int index = 1; index < pool.size; index++) {
    wake(&pool.members[index]);
    pthread_join(pool.members[index].thread, NULL);
  }
}

const tvm_ops_pool tvm_ops_own_pool = {sizeof tvm_ops_own_pool, run_job};
