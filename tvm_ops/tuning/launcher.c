/* What an RPC server loads: `shell(command)`, which returns the status. TVM's server ends for good if a session's
 * process crashes, so candidates never run in it. */
#include <stdlib.h>
#include <sys/wait.h>
#include <tvm/ffi/c_api.h>

static const char *text_of(const TVMFFIAny *argument) {
  if (argument->type_index == kTVMFFIRawStr) return argument->v_c_str;
  if (argument->type_index == kTVMFFISmallStr) return argument->v_bytes;
  return ((const TVMFFIByteArray *)((const TVMFFIObject *)argument->v_obj + 1))->data;
}

__attribute__((visibility("default"))) int __tvm_ffi_shell(void *self, const TVMFFIAny *arguments, int32_t count,
                                                           TVMFFIAny *result) {
  (void)self, (void)count;
  int status = system(text_of(arguments));
  *result = (TVMFFIAny){.type_index = kTVMFFIInt};
  result->v_int64 = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return 0;
}
