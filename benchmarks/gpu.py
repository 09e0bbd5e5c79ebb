"""Models and single operators on a GPU, beside PyTorch eager and torch.compile with CUDA graphs.

    python benchmarks/gpu.py export FOLDER [--match REGEX] [--precision P]
    python benchmarks/gpu.py time FOLDER [--match REGEX] [--precision P] [--target T] [--tflops N] [--gbps N]

Both need torch, timm, transformers and onnxscript. The weights are random, so nothing is downloaded. With fp16, every
engine gets the float16 model. Inputs and outputs stay on the GPU, and a time is the median over bursts of calls.
`speed` is torch.compile's time over ours. `roofline` is the least time that the GPU's peak rates allow over ours.

The `time` command has never been run: no GPU was at hand.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

Shape = tuple[int, ...]
# The H100 SXM's published peaks, without sparsity.
TFLOPS = {"fp32": 67, "tf32": 494, "fp16": 989}
GBPS = 3350
# Of the largest output. Two engines round differently at every layer.
TOLERANCE = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2}
BURSTS, CALLS = 15, 20


@dataclass(frozen=True)
class Case:
    name: str
    module: Callable[[], nn.Module]
    shapes: list[Shape]
    flops: int = 0  # Only single operators have a roofline.
    takes_tokens: bool = False

    def make(self, precision: str) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
        """The same weights and inputs every time."""
        torch.manual_seed(0)
        dtype = torch.float16 if precision == "fp16" else torch.float32
        inputs = (torch.randint(1000, s) if self.takes_tokens else torch.randn(s).to(dtype) for s in self.shapes)
        return self.module().eval().to(dtype), tuple(inputs)

    def path(self, folder: Path, precision: str) -> Path:
        return folder / f"{self.name}-{precision}.onnx"


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class Bert(nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.model = BertModel(BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens).last_hidden_state


def classifier(name: str) -> nn.Module:
    """Its batch norms get the statistics of one batch. Without them, activations would fade to zero."""
    import timm

    model = timm.create_model(name, **({"zero_init_last": False} if name.startswith("resnet") else {}))
    if norms := [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def cases() -> Iterator[Case]:
    for batch in (1, 32):
        for name in ("resnet50", "mobilenetv2_100", "vit_base_patch16_224"):
            yield Case(f"{name}-b{batch}", lambda name=name: classifier(name), [(batch, 3, 224, 224)])
        yield Case(f"bert_base-b{batch}", Bert, [(batch, 128)], takes_tokens=True)
        rows, image, heads = batch * 128, (batch, 128, 28, 28), (batch, 12, 512, 64)
        yield Case(f"matmul-b{batch}", lambda: nn.Linear(768, 3072), [(rows, 768)], 2 * rows * 768 * 3072)
        yield Case(
            f"convolution-b{batch}", lambda: nn.Conv2d(128, 128, 3, padding=1), [image], 2 * batch * 28**2 * 9 * 128**2
        )
        yield Case(
            f"attention-b{batch}",
            lambda: Function(functional.scaled_dot_product_attention),
            [heads] * 3,
            4 * batch * 12 * 512**2 * 64,
        )
        yield Case(f"reduction-b{batch}", lambda: Function(lambda x: x.sum(-1)), [(8 * rows, 4096)], 8 * rows * 4096)


def export(case: Case, options: argparse.Namespace) -> None:
    module, inputs = case.make(options.precision)
    path = case.path(options.folder, options.precision)
    torch.onnx.export(module, inputs, path, opset_version=20, external_data=False, verbose=False)
    print(path)


def seconds(call: Callable[[], object]) -> float:
    def burst() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / CALLS

    burst()  # Compiles, picks algorithms and records graphs.
    return statistics.median(burst() for _ in range(BURSTS))


@torch.inference_mode()
def measure(case: Case, options: argparse.Namespace) -> float:
    """Print one line, and return its `speed`."""
    import tvm_ops

    path = case.path(options.folder, options.precision)
    ours = tvm_ops.load(tvm_ops.compile(path, path.with_suffix(".so"), options.target, precision=options.precision))
    module, inputs = case.make(options.precision)
    module, inputs = module.cuda().to(memory_format=torch.channels_last), [each.cuda() for each in inputs]
    feeds = {port.name: each for port, each in zip(ours.inputs, inputs, strict=True)}
    wanted, got = module(*inputs), torch.from_dlpack(ours(feeds)[ours.outputs[0].name])
    error = float((got.float() - wanted.float()).abs().max() / wanted.float().abs().max())

    torch.compiler.reset()
    compiled = torch.compile(module, mode="reduce-overhead", dynamic=False)

    def replay() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        compiled(*inputs)

    own, eager, graphed = map(seconds, (lambda: ours(feeds), lambda: module(*inputs), replay))
    moved = sum(each.nbytes for each in (*inputs, wanted, *module.parameters()))
    least = max(case.flops / (options.tflops or TFLOPS[options.precision]) / 1e12, moved / options.gbps / 1e9)
    times = "".join(f"{1e6 * each:12.1f}" for each in (own, eager, graphed))
    roofline = f"{least / own:.0%}" if case.flops else ""
    verdict = "" if error <= TOLERANCE[options.precision] else "  RESULTS DIFFER"
    print(f"{case.name:28}{times}{graphed / own:8.2f}{roofline:>10}{error:10.1e}{verdict}", flush=True)
    return graphed / own


def compare(chosen: list[Case], options: argparse.Namespace) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.precision == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {options.precision}, microseconds")
    print(f"{'':28}{'tvm-ops':>12}{'eager':>12}{'compile':>12}{'speed':>8}{'roofline':>10}{'error':>10}")
    speeds = {case.name: measure(case, options) for case in chosen}
    for batch in (1, 32):
        if models := [speeds[case.name] for case in chosen if case.name.endswith(f"-b{batch}") and not case.flops]:
            print(f"batch {batch}: geometric mean of {len(models)} models {statistics.geometric_mean(models):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["export", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="")
    parser.add_argument("--precision", choices=TFLOPS, default="fp16")
    parser.add_argument("--target", default="cuda-sm90")
    parser.add_argument("--tflops", type=float, help="the GPU's peak at this precision; the default is an H100's")
    parser.add_argument("--gbps", type=float, default=GBPS, help="its memory bandwidth")
    options = parser.parse_args()
    chosen = [case for case in cases() if re.search(options.match, case.name)]
    if options.command == "time":
        compare(chosen, options)
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    for case in chosen:
        export(case, options)


if __name__ == "__main__":
    main()
