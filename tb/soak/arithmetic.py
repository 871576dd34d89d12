"""Draws layers that compute. Each function takes a draft, an operator and a tensor, and gives its result."""

import math

import numpy as np

from .draft import UnfitError

MOST_MACS = 300_000
ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "PRelu")
# The attributes of each function of one value, all of which may be from 0.1 to 2.
FUNCTIONS = {
    **dict.fromkeys(("Abs", "Erf", "Exp", "Gelu", "HardSwish", "Mish", "Neg", "Relu", "Sigmoid"), ()),
    **dict.fromkeys(("Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Celu", "Elu", "Swish", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}


def channels(d):
    """Often next to a multiple of the lanes or of the array's sides."""
    return d.random.choice([1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 32, 33, 64, 65, d.random.randint(1, 150)])


def image_shape(d, x):
    shape = d.shape(x)
    if len(shape) not in (3, 4) or shape[0] != 1:
        raise UnfitError
    return shape[1], shape[2:]


def _window(d, sizes, *, pool):
    """onnxruntime refuses a pool's padding if it is as long as the kernel, and SAME with dilation."""
    choice, axes = d.random.choice, []
    for size in sizes:
        kernel = choice([1, 1, 2, 3, 3, 3, 5, d.random.randint(1, 12), min(size, 20)])
        stride, dilation = choice([1, 1, 1, 2, 2, 3, d.random.randint(1, 7)]), choice([1, 1, 1, 1, 2, 3])
        most = kernel - 1 if pool else kernel * dilation
        before, after = (choice([0, kernel // 2, d.random.randint(0, most)]) for _ in range(2))
        if (kernel - 1) * dilation >= size + before + after or (pool and dilation > size):
            raise UnfitError
        axes.append((kernel, stride, dilation, before, after))
    kernels, strides, dilations, before, after = map(list, zip(*axes, strict=True))
    options = {"kernel_shape": kernels, "strides": strides}
    if d.chance(0.15) and all(map(int.__le__, strides, kernels, strict=True)):
        return options | {"auto_pad": choice(["SAME_UPPER", "SAME_LOWER"])}
    return options | {"dilations": dilations, "pads": before + after}


def _groups(d, inputs):
    """The number of groups, and the outputs of each."""
    divisors = [n for n in range(1, inputs + 1) if inputs % n == 0]
    groups = d.random.choice([1, 1, 1, inputs, inputs, d.random.choice(divisors)])
    return groups, channels(d) if groups == 1 else d.random.choice([1, 1, 1, 2, 3])


def _weighted(d, operator, x, shape, axis, outputs, **options):
    """With what the compiler may fold into it or fuse with it."""
    if math.prod(shape) * d.values[x].size // d.shape(x)[-1 if operator == "MatMul" else 1] > MOST_MACS:
        raise UnfitError
    operands = [x, d.weights(d.noise(*shape, spread=(math.prod(shape) / outputs) ** -0.5), axis)]
    if operator != "MatMul" and d.chance(0.8):
        operands.append(d.noise(outputs, spread=0.3))
    if not d.quantized and operator != "MatMul" and d.chance(0.4):
        return batch_norm(d, "BatchNormalization", d.node(operator, *operands, **options))
    return _activated(d, ACTIVATIONS, operator, *operands, **options)


def _activated(d, activations, operator, *operands, **options):
    fused = d.chance(0.4)
    y = d.node(operator, *operands, rounded=not fused, **options)
    return function(d, d.random.choice(activations), y) if fused else y


def conv(d, operator, x):
    inputs, sizes = image_shape(d, x)
    (groups, width), window = _groups(d, inputs), _window(d, sizes, pool=False)
    shape = (groups * width, inputs // groups, *window["kernel_shape"])
    return _weighted(d, operator, x, shape, 0, groups * width, group=groups, **window)


def conv_transpose(d, operator, x):
    inputs, sizes = image_shape(d, x)
    groups, width = _groups(d, inputs)
    kernel, strides, dilations = ([d.random.randint(1, most) for _ in sizes] for most in (4, 3, 2))
    options = {
        "pads": [d.random.randint(0, (size - 1) // 2) for size in kernel * 2],
        "output_padding": [d.random.randrange(stride) for stride in strides],
    }
    options |= {"group": groups, "strides": strides, "dilations": dilations}
    axis = 1 if groups == 1 else None
    return _weighted(d, operator, x, (inputs, width, *kernel), axis, groups * width, **options)


def gemm(d, operator, x):
    if len(d.shape(x)) != 2:
        x = d.node("Flatten", x, axis=d.random.choice([1, 1, -1]))
    across, transposed, width = d.chance(0.15), d.chance(0.5), channels(d)
    shape = (d.shape(x)[not across], width)[:: -1 if transposed else 1]
    options = {} if d.quantized else {"alpha": d.random.uniform(0.5, 2), "beta": d.random.uniform(-2, 2)}
    return _weighted(
        d, operator, x, shape, int(not transposed), width, transA=across, transB=transposed, **options
    )


def matmul(d, operator, x):
    if len(d.shape(x)) < 2:
        raise UnfitError
    width = channels(d)
    return _weighted(d, operator, x, (d.shape(x)[-1], width), 1, width)


def batch_norm(d, operator, x):
    if len(d.shape(x)) < 2 or d.shape(x)[1] > 300:
        raise UnfitError
    gain, shift, mean, spread = d.noise(4, d.shape(x)[1])
    return d.node(operator, x, gain, shift, mean / 2, 0.5 + np.abs(spread))


def pool(d, operator, x):
    options = _window(d, image_shape(d, x)[1], pool=True)
    if "pads" in options:
        options["ceil_mode"] = d.chance(0.3)
    # Here the compiler follows the onnx package, and not onnxruntime: see docs/operators.md.
    disputed = options.get("ceil_mode") and max(options["dilations"]) > 1
    if operator == "AveragePool" and not disputed:
        options["count_include_pad"] = d.chance(0.5)
    return _activated(d, ACTIVATIONS[:2], operator, x, **options)


def reduce(d, operator, x):
    _, sizes = image_shape(d, x)
    if operator.startswith("Global"):
        return d.node(operator, x)
    spatial = list(range(2, 2 + len(sizes)))
    axes = d.random.choice([spatial, spatial, [-1], [2], [1]])
    return d.node(operator, x, axes, keepdims=d.chance(0.7))


def _per_channel(d, x):
    shape = d.shape(x)
    return tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))


def _other_operand(d, x, partners):
    """A branch from an earlier tensor, a gate, another input or a constant."""
    shapes = [d.shape(x), _per_channel(d, x)]
    earlier = [name for name in partners if name != x and d.shape(name) in shapes]
    if earlier and d.chance(0.7):
        return d.random.choice(earlier)
    match d.random.choice(["input", "constant", "gate", "branch", "itself"]):
        case "input":
            return d.input(d.random.choice(shapes) if shapes[0][:1] == (1,) else shapes[0])
        case "constant":
            return d.weights(d.noise(*d.random.choice([*shapes, ()])))
        case "gate":
            return d.node("Sigmoid", reduce(d, "GlobalAveragePool", x))
        case "branch":
            width, sizes = image_shape(d, x)
            shape = (width, d.random.choice([1, width]), *[3] * len(sizes))
            return _weighted(d, "Conv", x, shape, 0, width, group=width // shape[1], pads=[1, 1] * len(sizes))
    return x


def binary(d, operator, x):
    count = 2 if operator == "Sum" and not d.quantized else 1
    operands = [x, *(_other_operand(d, x, d.tensors) for _ in range(count))]
    d.random.shuffle(operands)
    if operator in ("Min", "Max"):
        return d.node(operator, *operands)
    return _activated(d, ACTIVATIONS[:2], operator, *operands)


def divide(d, operator, x):
    """The reciprocals lie on 256 levels, so that rounding them loses nothing."""
    levels = d.rng.integers(40, 256, d.random.choice([(), _per_channel(d, x)]))
    levels.flat[0] = 255
    return d.node(operator, x, np.asarray(d.random.uniform(-300, 300) / levels, np.float32))


def function(d, operator, x):
    uniform = d.random.uniform
    match operator:
        case "Clip":
            low, high = d.random.choice([(0.0, 6.0), (uniform(-2, 0), uniform(0, 2)), ("", uniform(0, 1))])
            return d.node(operator, x, low, high)
        case "LeakyRelu":
            return d.node(operator, x, alpha=uniform(-1, 1.5))
        case "PRelu":
            return d.node(
                operator, x, d.weights(d.noise(*d.random.choice([(1,), _per_channel(d, x)]), spread=0.5))
            )
        case "Sigmoid" if d.chance(0.3):
            return d.node("Mul", x, d.node(operator, x, rounded=False))
    return d.node(operator, x, **{name: uniform(0.1, 2) for name in FUNCTIONS[operator]})


RECIPES = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "Gemm": gemm,
    "MatMul": matmul,
    "BatchNormalization": batch_norm,
    **dict.fromkeys(("MaxPool", "AveragePool"), pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), reduce),
    **dict.fromkeys(("Add", "Sub", "Mul", "Min", "Max", "Sum"), binary),
    "Div": divide,
    **dict.fromkeys((*ACTIVATIONS, *FUNCTIONS), function),
}
