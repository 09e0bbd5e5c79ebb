/* What this machine offers: CPU features, and cores that the process may use. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"

#if defined(__x86_64__)
#include <cpuid.h>

int tvm_ops_cpu_has(const char *feature) {
  enum { EAX, EBX, ECX, EDX };
  enum { OS_SAVES_STATE = 27, YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
  static const struct {
    const char *name;
    unsigned leaf, word, bit, state; /* The operating system must save `state` too. */
    unsigned subleaf;
  } features[] = {
      {"sse4_2", 1, ECX, 20, 0},          {"popcnt", 1, ECX, 23, 0},
      {"movbe", 1, ECX, 22, 0},           {"abm", 0x80000001, ECX, 5, 0},
      {"bmi1", 7, EBX, 3, 0},             {"bmi2", 7, EBX, 8, 0},
      {"avx", 1, ECX, 28, YMM_STATE},     {"fma", 1, ECX, 12, YMM_STATE},
      {"f16c", 1, ECX, 29, YMM_STATE},    {"avx2", 7, EBX, 5, YMM_STATE},
      {"avx512f", 7, EBX, 16, ZMM_STATE}, {"avx512dq", 7, EBX, 17, ZMM_STATE},
      {"avx512cd", 7, EBX, 28, ZMM_STATE}, {"avx512bw", 7, EBX, 30, ZMM_STATE},
      {"avx512vl", 7, EBX, 31, ZMM_STATE}, {"avx512_vnni", 7, ECX, 11, ZMM_STATE},
      {"sse4a", 0x80000001, ECX, 6, 0},   {"avx512_vp2intersect", 7, EDX, 8, ZMM_STATE},
      {"avx_vnni", 7, EAX, 4, YMM_STATE, 1},
  };
  unsigned words[4], saved = 0, high;
  __cpuid(1, words[EAX], words[EBX], words[ECX], words[EDX]);
  if (words[ECX] >> OS_SAVES_STATE & 1) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  for (size_t index = 0; index < sizeof features / sizeof *features; index++) {
    if (strcmp(feature, features[index].name)) continue;
    unsigned leaf = features[index].leaf, subleaf = features[index].subleaf; /* A missing subleaf reads as zeros. */
    if (!__get_cpuid_count(leaf, subleaf, words + EAX, words + EBX, words + ECX, words + EDX)) return 0;
    return words[features[index].word] >> features[index].bit & 1 && !(features[index].state & ~saved);
  }
  return 0;
}
#else
#include <sys/auxv.h>

/* Every aarch64 CPU has NEON. The kernel reports only what all cores have. */
int tvm_ops_cpu_has(const char *feature) {
  enum { DOT_PRODUCT = 20 };
  return !strcmp(feature, "asimddp") && getauxval(AT_HWCAP) >> DOT_PRODUCT & 1;
}
#endif

/* Read up to two numbers from a file of a control group. The word `max`, for no limit, is no number. */
static int read_numbers(const char *mount, const char *group, const char *name, long *first, long *second) {
  char path[2 * PATH_MAX];
  snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%ld %ld", first, second);
  fclose(file);
  return count;
}

/* The tightest CPU quota of a control group and its ancestors, in whole cores. In a container only the root shows. */
static long cores_in_quota(char *group, long cores) {
  for (;;) {
    long quota, period, unused;
    if (read_numbers("/sys/fs/cgroup", group, "cpu.max", &quota, &period) == 2 ||
        (read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
         read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", &period, &unused) == 1)) {
      if (quota > 0 && period > 0 && (quota + period - 1) / period < cores) cores = (quota + period - 1) / period;
    }
    char *slash = strrchr(group, '/');
    if (!slash) return cores;
    *slash = 0;
  }
}

int tvm_ops_default_threads(void) {
  cpu_set_t allowed[8]; /* Room for the 8192 CPUs that Linux supports. */
  long cores = sched_getaffinity(0, sizeof allowed, allowed) ? 1 : CPU_COUNT_S(sizeof allowed, allowed);
  FILE *groups = fopen("/proc/self/cgroup", "re");
  char line[PATH_MAX];
  while (groups && fgets(line, sizeof line, groups)) {
    line[strcspn(line, "\n")] = 0;
    char *group = strchr(line, '/');
    if (group && (strstr(line, "::/") || strstr(line, "cpu,") || strstr(line, "cpu:")))
      cores = cores_in_quota(group, cores);
  }
  if (groups) fclose(groups);
  return cores < MOST_THREADS ? cores : MOST_THREADS;
}
