/* Kernels stay visible for profilers. TVM's float16 conversions must not, or a program would link to them. */
{
  global: *_get_model; __tvm_ffi_main; kernel_*;
  local: *;
};
