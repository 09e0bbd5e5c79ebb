/* The one piece of state behind the random operators. Kernels derive all their numbers from a key. */
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

/* A new key for each draw. With a seed the keys depend only on how many draws this library has made. */
int64_t tvm_ops_random_key(int32_t is_seeded, int64_t seed) {
  static atomic_uint_fast64_t draws;
  uint64_t key = (uint64_t)seed;
  if (!is_seeded) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    key = (uint64_t)getpid() << 42 ^ ((uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec);
  }
  return (int64_t)(key * 0xD1342543DE82EF95u + atomic_fetch_add(&draws, 1));
}
