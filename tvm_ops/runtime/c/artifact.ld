/* The payload comes last, so that it can grow after linking and no code has to reach across it. */
SECTIONS {
  .tvm_ops.payload : { KEEP(*(.tvm_ops.payload)) }
} INSERT AFTER .bss;
