"""Export distilgpt2 with its key/value cache, for generate.py. Needs torch and transformers.

python benchmarks/export_distilgpt2.py [distilgpt2.onnx]
"""

import sys
from pathlib import Path

import torch
from transformers import DynamicCache, GPT2LMHeadModel

DEFAULT_PATH = Path("build/distilgpt2.onnx")


class WithFlatCache(torch.nn.Module):
    """The cache as a key and a value tensor for each layer, as decoders are published in ONNX."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = DynamicCache(config=self.model.config)
        for layer, (keys, values) in zip(cache.layers, zip(past[::2], past[1::2])):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        result = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return result.logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def export(path):
    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", attn_implementation="eager").eval()
    config, batch, length, past = model.config, 2, 3, 5
    entries = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    inputs = {
        "input_ids": torch.ones(batch, length, dtype=torch.int64),
        "attention_mask": torch.ones(batch, past + length, dtype=torch.int64),
        "position_ids": torch.arange(past, past + length).repeat(batch, 1),
    }
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    for entry in entries:
        inputs[f"past_key_values.{entry}"] = torch.zeros(batch, config.n_head, past, config.n_embd // config.n_head)
        axes |= {f"past_key_values.{entry}": {0: "batch", 2: "past"}, f"present.{entry}": {0: "batch", 2: "total"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        WithFlatCache(model).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["logits", *(f"present.{entry}" for entry in entries)],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_PATH)
