"""Run an unmodified program on the drop-in: python -m tvm_ops.onnxruntime (SCRIPT | -m MODULE) [ARGUMENT ...]"""

import runpy
import sys
from pathlib import Path

from tvm_ops.onnxruntime import install

if __name__ == "__main__":
    install()
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if Path(script).is_file():
            sys.argv, sys.path[0] = [script, *arguments], str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(__doc__)
