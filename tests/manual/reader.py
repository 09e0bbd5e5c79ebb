"""Follows one page as a reader would, in the current folder: `python -m tests.manual.reader PAGE`.

The reader has a model with the input `x`, an array `x` for it, and a copy of examples/. Nothing is imported for them.
"""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx

from tests.manual.pages import ROOT, blocks
from tests.support import floats, make_model
from tvm_ops import cli
from tvm_ops.codegen import cache

X = floats(1, 3, 224, 224)
# It stands for any application of onnxruntime.
APPLICATION = (
    "import onnxruntime\nassert onnxruntime.InferenceSession.__module__.startswith('tvm_ops')\nTextEmbedding = 0"
)


def prepare(page):
    body = "p = GlobalAveragePool(x) f = Flatten(p) y = MatMul(f, w)"
    batch = "batch" if "--dim batch" in page.read_text() else 1
    model = make_model(body, {"x": X}, shapes={"x": [batch, *X.shape[1:]]}, w=floats(3, 1000))
    for name in ("model.onnx", "m.onnx"):
        onnx.save(model, name)
    np.savez("in.npz", x=X)
    for name in ("app", "piper", "fastembed"):
        Path(f"{name}.py").write_text(APPLICATION)
    for name in ("a", "b"):
        shutil.copy(ROOT / "tests/tuning_logs/format_1.jsonl", f"{name}.jsonl")
    shutil.copytree(ROOT / "examples", "examples")
    for block in blocks(page):
        if name := file_name(block):
            Path(name).write_text(block.code)


def file_name(block):
    """A whole C file starts with its name in a comment."""
    return (found := re.match(r"/\* (\w+\.c) \*/", block.code)) and found[1]


def hurried(code):
    return re.sub(r"(budget[ =])\d+", r"\g<1>1", code)


def in_repository(path):
    assert (ROOT / path).exists(), f"there is no {path}"
    return ROOT / path


def check_script(path, arguments):
    """Benchmarks and the fuzzer take too long to run, but they must exist and know their options."""
    found = in_repository(path if path.endswith(".py") or (ROOT / path).is_dir() else f"{path}.py")
    source = "".join(each.read_text() for each in ([found] if found.is_file() else found.glob("*.py")))
    assert [word for word in arguments if word.startswith("--") and f'"{word}"' not in source] == []


def run_command(words):
    match words:
        case ["tvm-ops", *arguments] if "--rpc-tracker" in arguments:
            cli.parser().parse_args(arguments)
        case ["tvm-ops", *arguments] if "cuda-" in " ".join(arguments) and not shutil.which("g++"):
            cli.parser().parse_args(arguments)
        case ["tvm-ops", *arguments] if "--plugin" in arguments:  # It must not meet the page's own operators.
            subprocess.run([sys.executable, "-c", "from tvm_ops import cli; exit(cli.main())", *arguments], check=True)
        case ["tvm-ops", *arguments]:  # In this process, which has imported the compiler already.
            assert cli.main(arguments) == 0
        case ["cc", *arguments]:
            zig = {"ZIG_GLOBAL_CACHE_DIR": str(cache.folder() / "zig"), "ZIG_LOCAL_CACHE_DIR": "zig"}
            compiler = ["cc"] if shutil.which("cc") else [sys.executable, "-m", "ziglang", "cc"]
            subprocess.run(["env", *map("=".join, zig.items()), *compiler, *arguments], check=True)
        case ["./main"]:
            subprocess.run(words, check=True)
        case ["python", "-m", module, *arguments] if module.startswith(("benchmarks.", "tests.")):
            check_script(module.replace(".", "/"), arguments)
        case ["python", script, *arguments] if script.startswith("benchmarks/"):
            check_script(script, arguments)
        case ["python", "-m", module, *_] if module.startswith("tvm.exec."):
            assert importlib.util.find_spec(module)
        case ["python", *arguments]:
            subprocess.run([sys.executable, *arguments], check=True)
        case ["pytest", *arguments]:
            [in_repository(word) for word in arguments if word.startswith("tests/")]
        case ["make", goal]:
            assert f"\n{goal}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", *packages]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert all(extra in extras for each in packages for extra in re.findall(r"^\.\[(\w+)\]", each))
            assert not any(each.startswith("tvm-ops") for each in packages), "install it from the clone"
        case [] | ["apt-get" | "ssh" | "chmod", *_]:
            pass
        case _:
            raise AssertionError("teach this file the command, or mark its block as not run")


def run_shell(code):
    for line in code.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            print("$", command, flush=True)
            run_command(shlex.split(hurried(command), comments=True))


def follow(page):
    prepare(page)
    names = {"x": X, "__name__": "__main__", "__file__": str(Path("page.py").absolute())}
    for block in blocks(page):
        print(f"{page.name}:{block.line}", flush=True)
        if block.language == "python":
            program = compile("\n" * (block.line - 1) + hurried(block.code), page, "exec")
            if block.runs:
                exec(program, names)
        elif not block.runs:
            continue
        elif block.language == "sh":
            run_shell(block.code)
        elif block.language == "dockerfile":
            run_shell("\n".join(re.findall(r"^RUN (.*)", block.code, re.MULTILINE)))
        elif block.language == "c" and not file_name(block):
            Path("part.c").write_text(f'#include <dlfcn.h>\n#include "model.h"\nvoid part(void) {{\n{block.code}}}')
            run_command(["cc", "-Werror", "-Wno-unused", "-c", "part.c"])
        elif block.language in ("json", "toml"):
            (json if block.language == "json" else tomllib).loads(block.code)
        else:
            assert block.language in ("", "c", "text"), f"nothing runs {block.language}"


if __name__ == "__main__":
    sys.path.insert(0, "")
    follow(Path(sys.argv[1]))
