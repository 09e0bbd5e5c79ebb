/* Guard pages around all that a kernel is handed. The entry point is compiled without the C library's headers. */
#ifndef GUARDS_H
#define GUARDS_H

void abort(void), free(void *), *malloc(size_t), *memcpy(void *, const void *, size_t), *memset(void *, int, size_t);
void *mmap(void *, size_t, int, int, int, long);
int getpagesize(void), mprotect(void *, size_t, int), munmap(void *, size_t);
char *getenv(const char *);

enum { NO_ACCESS = 0, READ = 1, READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22 };
/* NaN as a float, and far from any right result as an integer. */
enum { POISON = 0xff };
/* Wider than a page, so that an access that is a row too far is caught as well. */
enum { GUARD = 64 << 10 };

/* "start" or "end": which side of each buffer touches a guard. NULL leaves all where the compiler has put it. */
static const char *guarded_side(void) { return getenv("TVM_OPS_TEST_GUARD"); }

static int64_t whole_pages(int64_t bytes) { return size_add(bytes, getpagesize() - 1) & -(int64_t)getpagesize(); }

static int64_t with_guards(int64_t bytes) { return size_add(whole_pages(bytes), 2 * GUARD); }

static void protect(char *start, int64_t bytes, int access) {
  if (bytes && mprotect(start, bytes, access)) abort();
}

/* Places a buffer in `with_guards(bytes)` of memory. One that is a copy of `contents` cannot be written. */
static char *between_guards(char *memory, int64_t bytes, const char *contents) {
  char *room = memory + GUARD, *buffer = *guarded_side() == 's' ? room : room + whole_pages(bytes) - bytes;
  protect(memory, with_guards(bytes), NO_ACCESS);
  protect(room, whole_pages(bytes), READ_WRITE);
  memset(room, POISON, whole_pages(bytes));
  if (contents) memcpy(buffer, contents, bytes), protect(room, whole_pages(bytes), READ);
  return buffer;
}

/* What stands in for the buffer at `usual`, in an arena of its own. */
static char *guarded(tvm_ops_context *context, int arena, const char *usual, int64_t bytes, int is_given) {
  if (!guarded_side()) return (char *)usual;
  char *memory = tvm_ops_reserve(context, arena, with_guards(bytes));
  if (!memory) abort();
  return between_guards(memory, bytes, is_given ? usual : NULL);
}

static void hand_back(char *output, const char *stand_in, int64_t bytes) {
  if (output != stand_in) memcpy(output, stand_in, bytes);
}

/* `sizes` and the arenas from `first` on go by the cell's own arena, which moves with it in a swap. */
static int guarded_resize(tvm_ops_context *context, tvm_ops_cell *cell, int64_t bytes, int keeps, int first,
                          int64_t *sizes) {
  if (!guarded_side()) return tvm_ops_resize(context, cell, bytes, keeps);
  int64_t kept = !keeps ? 0 : sizes[cell->arena] < bytes ? sizes[cell->arena] : bytes;
  char *contents = memcpy(malloc(kept + 1), cell->data, kept);
  cell->data = memcpy(guarded(context, first + cell->arena, NULL, bytes, 0), contents, kept);
  sizes[cell->arena] = bytes;
  free(contents);
  return 0;
}

typedef struct {
  tvm_ops_kernel *kernel;
  const int64_t *arguments;
  int64_t scratch_bytes;
} guarded_call;

static void with_guarded_scratch(const int64_t *arguments, int64_t first, int64_t end, void *usual, uint8_t *status) {
  const guarded_call *call = (const guarded_call *)arguments;
  char *memory = mmap(NULL, with_guards(call->scratch_bytes), NO_ACCESS, PRIVATE_ANONYMOUS, -1, 0);
  call->kernel(call->arguments, first, end, between_guards(memory, call->scratch_bytes, NULL), status);
  munmap(memory, with_guards(call->scratch_bytes));
}

static int guarded_launch(tvm_ops_context *context, int number, tvm_ops_kernel *kernel, const int64_t *arguments,
                          int64_t tasks, int64_t work, int64_t scratch_bytes) {
  guarded_call call = {kernel, arguments, scratch_bytes};
  if (guarded_side() && scratch_bytes >= 0) kernel = with_guarded_scratch, arguments = (const int64_t *)&call;
  return tvm_ops_launch(context, number, kernel, arguments, tasks, work, scratch_bytes);
}

#define tvm_ops_launch guarded_launch

#endif
