"""Run published applications, unmodified, on the drop-in and on onnxruntime. Compare results and time in `run`.

pip install fastembed piper-tts magika rapidocr-onnxruntime
python benchmarks/applications.py --minilm FOLDER --voice en_US-ljspeech-medium.onnx

FOLDER holds Xenova/all-MiniLM-L6-v2. The voice is from rhasspy/piper-voices.
"""

import argparse
import importlib
import multiprocessing
import statistics
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

REPEATS = 7


def fastembed(options: argparse.Namespace) -> Callable[[], Any]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, "onnx/model.onnx")
    model = TextEmbedding(name, specific_model_path=options.minilm)
    texts = ["An ahead of time compiler turns a model into a library. " * (1 + i % 3) + str(i) for i in range(8)]
    return lambda: np.array(list(model.embed(texts)))


def piper(options: argparse.Namespace) -> Callable[[], Any]:
    from piper import PiperVoice, SynthesisConfig

    voice, no_noise = PiperVoice.load(options.voice), SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    text = "The quick brown fox jumps over the lazy dog. It runs at once."
    return lambda: np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, no_noise)])


def magika(_: argparse.Namespace) -> Callable[[], Any]:
    from magika import Magika

    model, library = Magika(), Path(sysconfig.get_path("stdlib"))
    paths = [
        library / "os.py",
        library / "LICENSE.txt",
        Path(sysconfig.get_path("include"), "Python.h"),
        Path("/bin/sh"),
    ]
    contents = [path.read_bytes() for path in paths]
    return lambda: [str(model.identify_bytes(each).output.label) for each in contents]


def rapidocr(_: argparse.Namespace) -> Callable[[], Any]:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr_onnxruntime import RapidOCR

    model, page = RapidOCR(), Image.new("RGB", (640, 240), "white")
    for row, line in enumerate(["Invoice 2041 is due on Friday", "Total: 1,284.50 EUR", "Thank you for your order"]):
        ImageDraw.Draw(page).text((20, 20 + 70 * row), line, "black", ImageFont.load_default(36))
    return lambda: [(box, text) for box, text, _ in model(np.array(page))[0]]


def measure(application: Callable[..., Any], options: argparse.Namespace, uses_drop_in: bool) -> tuple[Any, float]:
    """The result, and the median of the seconds that sessions ran for to get it."""
    if uses_drop_in:
        importlib.import_module("tvm_ops.onnxruntime").install()
    session, totals = importlib.import_module("onnxruntime").InferenceSession, []
    untimed = session.run

    def run(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        outputs = untimed(*arguments, **keywords)
        totals[-1] += time.perf_counter() - start
        return outputs

    session.run, call = run, application(options)
    for _ in range(REPEATS):
        totals.append(0.0)
        result = call()
    return result, statistics.median(totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minilm", required=True)
    parser.add_argument("--voice", required=True)
    options = parser.parse_args()
    for application in (fastembed, piper, magika, rapidocr):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            (got, ours), (wanted, theirs) = (
                pool.apply(measure, (application, options, each)) for each in (True, False)
            )
        verdict = f"equal: {got == wanted}" if isinstance(got, list) else f"within {np.abs(got - wanted).max():.1e}"
        print(f"{application.__name__}: tvm-ops {1e3 * ours:.1f} ms, onnxruntime {1e3 * theirs:.1f} ms, {verdict}")


if __name__ == "__main__":
    main()
