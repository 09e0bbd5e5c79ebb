from tests.strategy.cases.floats import convolution_case, normal, open_image, size, some, window
from tvm_ops.schedules.cpu.few_filters import FewFilters
from tvm_ops.schedules.cpu.narrow_groups import NarrowGroups
from tvm_ops.schedules.cpu.transposed_convolution import PhasedConvolution


def phases(rng):
    rank, groups = int(rng.choice([1, 2, 2, 3])), int(rng.choice([1, 1, 2]))
    kernel, strides = some(rng, [1, 2, 3, 4, 5], rank), some(rng, [1, 2, 2, 3][: 5 - rank], rank)
    dilations, pads = some(rng, [1, 1, 2], rank), [int(rng.integers((k + 1) // 2)) for k in kernel * 2]
    extras = [int(rng.integers(stride)) for stride in strides]
    depth, filters = size(rng, least=2, most=33), size(rng, most=67)
    x = normal(rng, size(rng, most=2), groups * depth, *(size(rng, most=[67, 17, 5][rank - 1]) for _ in kernel))
    attributes = f"strides={strides}, dilations={dilations}, pads={pads}, output_padding={extras}, group={groups}"
    return {
        "body": f"c = ConvTranspose<{attributes}>(x, w, b) y = Relu(c)",
        "inputs": {"x": x},
        "open_shapes": open_image(x),
        "w": normal(rng, groups * depth, filters, *kernel),
        "b": normal(rng, groups * filters),
    }


def few_filters(rng):
    groups, depth = int(rng.choice([1, 1, 2])), int(rng.choice([8, 12, 24, 32]))
    attributes, kernel, image = window(rng, int(rng.choice([1, 2])))
    x = normal(rng, size(rng, most=2), groups * depth, *image)
    return convolution_case(rng, f"{attributes}, group={groups}", x, groups * size(rng, most=3), depth, kernel)


def narrow_groups(rng):
    """Pairs of channels are narrow on every target."""
    groups = size(rng, least=2, most=33)
    attributes, kernel, image = window(rng, int(rng.choice([1, 2, 2])))
    x = normal(rng, size(rng, most=2), 2 * groups, *image)
    return convolution_case(rng, f"{attributes}, group={groups}", x, 2 * groups, 2, kernel)


CASES = {FewFilters: few_filters, NarrowGroups: narrow_groups, PhasedConvolution: phases}
