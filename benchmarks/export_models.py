"""Export a wide range of architectures with random weights, each as NAME.onnx with its inputs as NAME.npz.

    pip install torch torchvision timm transformers onnx onnxscript
    python benchmarks/export_models.py FOLDER [NAME...]
    python benchmarks/models.py FOLDER/*.onnx

Nothing is downloaded. Files that are already in the folder are kept.
"""

import argparse
import functools
import itertools
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import nn


def block(channels, filters, size=3, stride=1, activation=nn.SiLU):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), activation())


class UNet(nn.Module):
    """With odd channel counts, as pruning leaves them."""

    def __init__(self, widths=(19, 37, 75, 150)):
        super().__init__()

        def twice(channels, filters):
            return nn.Sequential(*(block(each, filters, activation=nn.ReLU) for each in (channels, filters)))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.up = nn.ModuleList(twice(low + skip, skip) for skip, low in itertools.pairwise(widths))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            skips.append(x := level(nn.functional.max_pool2d(x, 2) if skips else x))
        for level, skip in zip(self.up[::-1], skips[-2::-1]):
            x = level(torch.cat([skip, nn.functional.interpolate(x, scale_factor=2, mode="bilinear")], 1))
        return self.head(x).softmax(1)


class SplitStage(nn.Module):
    def __init__(self, channels, filters, depth=1):
        super().__init__()
        half = filters // 2
        self.opening, self.closing = block(channels, filters, 1), block((2 + depth) * half, filters, 1)
        self.steps = nn.ModuleList(nn.Sequential(block(half, half), block(half, half)) for _ in range(depth))

    def forward(self, x):
        parts = list(self.opening(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.closing(torch.cat(parts, 1))


class Detector(nn.Module):
    """A single-stage detector: split stages, pyramid pooling, a top-down path, and boxes as distributions."""

    def __init__(self):
        super().__init__()
        self.stem = block(3, 16, stride=2)
        levels = ((32, 1), (64, 2), (128, 2), (256, 1))
        self.stages = nn.ModuleList(nn.Sequential(block(n // 2, n, 3, 2), SplitStage(n, n, d)) for n, d in levels)
        self.narrow, self.widen = block(256, 128, 1), block(512, 256, 1)
        self.merges = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.heads = nn.ModuleList(nn.Sequential(block(n, 64), nn.Conv2d(64, 64 + 80, 1)) for n in (256, 128, 64))

    def forward(self, x):
        levels = [self.stem(x)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pooled = [self.narrow(levels[-1])]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        maps = [self.widen(torch.cat(pooled, 1))]
        for merge, level in zip(self.merges, levels[-2::-1]):
            maps.append(merge(torch.cat([nn.functional.interpolate(maps[-1], scale_factor=2), level], 1)))
        boxes, classes = torch.cat([head(each).flatten(2) for head, each in zip(self.heads, maps)], 2).split(
            [64, 80], 1
        )
        sides = (boxes.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([sides, classes.sigmoid()], 1)


def stylizer():
    """Reflected borders, instance and group norms, a transposed convolution and a pixel shuffle."""

    def stage(channels, filters, size, stride, norm=nn.InstanceNorm2d):
        convolution = nn.Conv2d(channels, filters, size, stride, size // 2, padding_mode="reflect")
        return nn.Sequential(convolution, norm(filters, affine=True), nn.ReLU())

    down = stage(3, 32, 9, 1), stage(32, 64, 3, 2), stage(64, 128, 3, 2), stage(128, 128, 3, 1)
    grouped = stage(128, 128, 3, 1, functools.partial(nn.GroupNorm, 32))
    up = nn.ConvTranspose2d(128, 64, 3, 2, 1, 1), nn.ReLU(), nn.Conv2d(64, 128, 3, 1, 1), nn.PixelShuffle(2), nn.PReLU()
    return nn.Sequential(*down, grouped, *up, nn.Conv2d(32, 3, 9, 1, 4), nn.Tanh()), torch.randn(1, 3, 256, 256)


def segmenter(name, batch, size):
    model = getattr(torchvision.models.segmentation, name)(weights_backbone=None)
    return FirstOutput(model), torch.randn(batch, 3, size, size)


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        padding = {} if x.is_floating_point() else {"attention_mask": (x > 0).long()}
        return next(iter(self.model(x, **padding).values()))


def classifier(name, size=224, batch=1):
    return timm.create_model(name), torch.randn(batch, 3, size, size)


def transformer(kind, config, x, **sizes):
    return FirstOutput(getattr(transformers, kind)(getattr(transformers, config)(**sizes))), x


def tokens(batch, length):
    return torch.randint(1000, (batch, length))


def whisper_encoder():
    encoder = transformers.models.whisper.modeling_whisper.WhisperEncoder(transformers.WhisperConfig())
    return FirstOutput(encoder), torch.randn(1, 80, 3000)


SMALL = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 1024}
DECODER = {"vocab_size": 8000, "use_cache": False}
RELATIVE = {"vocab_size": 8000, "relative_attention": True, "position_buckets": 256, "pos_att_type": ["p2c", "c2p"]}
MODELS = {
    "convnext_atto": lambda: classifier("convnext_atto"),
    "regnety_004": lambda: classifier("regnety_004"),
    "resnext50": lambda: classifier("resnext50_32x4d"),
    "shufflenet_v2": lambda: (torchvision.models.shufflenet_v2_x1_0(), torch.randn(1, 3, 224, 224)),
    "squeezenet": lambda: (torchvision.models.squeezenet1_1(), torch.randn(1, 3, 224, 224)),
    "mobilenetv3_small": lambda: classifier("mobilenetv3_small_100"),
    "mobilenetv3_batch8": lambda: classifier("mobilenetv3_large_100", batch=8),
    "densenet121": lambda: classifier("densenet121"),
    "inception_v3": lambda: classifier("inception_v3", 299),
    "unet_odd": lambda: (UNet(), torch.randn(1, 3, 256, 256)),
    "detector_640": lambda: (Detector(), torch.randn(1, 3, 640, 640)),
    "bert_512": lambda: transformer("BertModel", "BertConfig", tokens(1, 512), **SMALL),
    "bert_classifier_batch8": lambda: transformer(
        "BertForSequenceClassification", "BertConfig", tokens(8, 64), **SMALL
    ),
    "whisper_encoder": whisper_encoder,
    "wav2vec2": lambda: transformer("Wav2Vec2Model", "Wav2Vec2Config", torch.randn(1, 32000), **SMALL),
    "swin_tiny": lambda: classifier("swin_tiny_patch4_window7_224"),
    "mobilevit_xxs": lambda: classifier("mobilevit_xxs", 256),
    "gpt2": lambda: transformer(
        "GPT2LMHeadModel", "GPT2Config", tokens(1, 256), n_embd=384, n_layer=4, n_head=6, **DECODER
    ),
    "llama": lambda: transformer(
        "LlamaForCausalLM", "LlamaConfig", tokens(1, 256), num_key_value_heads=2, **SMALL, **DECODER
    ),
    "segformer_512": lambda: transformer(
        "SegformerForSemanticSegmentation", "SegformerConfig", torch.randn(1, 3, 512, 512)
    ),
    "stylizer": stylizer,
    "lraspp_512": lambda: segmenter("lraspp_mobilenet_v3_large", 1, 512),
    "deeplab_batch2": lambda: segmenter("deeplabv3_mobilenet_v3_large", 2, 320),
    "regnetx_016": lambda: classifier("regnetx_016"),
    "mixnet_s": lambda: classifier("tf_mixnet_s"),
    "ghostnet": lambda: classifier("ghostnet_100"),
    "convnextv2_atto": lambda: classifier("convnextv2_atto"),
    "efficientvit_b0": lambda: classifier("efficientvit_b0"),
    "levit_128s": lambda: classifier("levit_128s"),
    "mixer_s32": lambda: classifier("mixer_s32_224"),
    "poolformer_s12": lambda: classifier("poolformer_s12"),
    "edgenext_xxs": lambda: classifier("edgenext_xx_small", 256),
    "t5_encoder": lambda: transformer("T5EncoderModel", "T5Config", tokens(1, 256), num_layers=2, **DECODER),
    "deberta": lambda: transformer("DebertaV2Model", "DebertaV2Config", tokens(1, 256), **SMALL, **RELATIVE),
}
# Both of PyTorch's exporters are in wide use, and their graphs differ.
BY_DYNAMO = {"convnext_atto", "shufflenet_v2", "bert_classifier_batch8", "whisper_encoder", "gpt2", "llama", "mixnet_s"}


@torch.no_grad()
def as_if_trained(model, x):
    """Biases and scales start at 0 or 1, which exporters remove, and unfitted statistics let activations vanish."""
    for parameter in model.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter += 0.1 * torch.randn_like(parameter)
    model.eval()
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(x)
    return model.eval()


def export(name, path):
    torch.manual_seed(0)
    model, x = MODELS[name]()
    options = {"dynamo": True, "external_data": False} if name in BY_DYNAMO else {"dynamo": False, "opset_version": 17}
    torch.onnx.export(as_if_trained(model, x), (x,), path, input_names=["x"], verbose=False, **options)
    np.savez(path.with_suffix(".npz"), x=x.numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"among {', '.join(MODELS)}")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or MODELS:
        if not (path := options.folder / f"{name}.onnx").with_suffix(".npz").exists():
            export(name, path)


if __name__ == "__main__":
    main()
