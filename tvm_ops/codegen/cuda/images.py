"""A program's kernels, compiled in batches: nvcc takes longer to read its own headers than to compile a kernel."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

from tvm_ops.codegen import cache, toolchain
from tvm_ops.codegen import program as steps
from tvm_ops.codegen.cuda import nvcc
from tvm_ops.codegen.kernels import GpuKernel
from tvm_ops.targets import Gpu

BATCH = 32


def kernels_of(program: steps.Program) -> list[GpuKernel]:
    """Each distinct one. The image of the nth is number n // BATCH."""
    kernels = (launch.kernel.result() for launch in steps.launches(program.steps))
    return list({each.name: each for each in kernels if isinstance(each, GpuKernel)}.values())


def source_of(kernels: Sequence[GpuKernel]) -> str:
    parts = [*dict.fromkeys(kernel.helpers for kernel in kernels), *(kernel.source for kernel in kernels)]
    halves = ["#include <cuda_fp16.h>"] if any("half" in part for part in parts) else []
    return "\n\n".join([*halves, resources.files(__package__).joinpath("prelude.cuh").read_text(), *parts, ""])


def images_object(program: steps.Program, target: Gpu) -> bytes:
    """The object file that defines `tvm_ops_images`, of runtime/c/cuda/launch.h."""
    kernels = kernels_of(program)
    sources = [source_of(kernels[start : start + BATCH]) for start in range(0, len(kernels), BATCH)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0)), "nvcc") as pool:
        compiled = list(pool.map(lambda source: nvcc.compile(source, target), sources))
    images = {f"image_{cache.digest(image)}": image for image in compiled}
    lines = [f'static const _Alignas(64) unsigned char {name}[] = {{\n#embed "{name}"\n}};' for name in images]
    text = "\n".join([*lines, f"const void *const tvm_ops_images[] = {{{', '.join([*images, '0'])}}};"])
    return cache.cached(f"{text} for {target.triple}", lambda: toolchain.compile_c(text, images, target))
