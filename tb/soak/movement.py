"""Draws layers that only move values, in the manner of `arithmetic`."""

import itertools
import math

from .arithmetic import image_shape
from .draft import UnfitError


def _axis(d, x):
    """Seldom the first, which is mostly a batch of one."""
    rank = len(d.shape(x))
    return d.random.randrange(rank > 1 and d.chance(0.95), rank)


def _divisor(d, number):
    return d.random.choice([n for n in range(1, number + 1) if number % n == 0])


def concat(d, operator, x):
    axis = d.random.choice([min(1, len(d.shape(x)) - 1), _axis(d, x)])
    before, after = d.shape(x)[:axis], d.shape(x)[axis + 1 :]
    fitting = [
        name
        for name in d.tensors
        if len(shape := d.shape(name)) > axis and (shape[:axis], shape[axis + 1 :]) == (before, after)
    ]
    parts = [x, *d.random.choices(fitting, k=d.random.randint(1, 3))]
    if d.chance(0.3):
        parts[-1] = d.input((*before, d.random.randint(1, 9), *after))
    d.random.shuffle(parts)
    return d.node(operator, *parts, axis=axis)


def blocks(d, operator, x):
    (channels, sizes), size = image_shape(d, x), d.random.choice([2, 2, 3])
    if operator == "DepthToSpace" and len(sizes) == 2 and channels % size**2 == 0:
        return d.node(operator, x, blocksize=size, mode=d.random.choice(["DCR", "CRD"]))
    if operator == "SpaceToDepth" and len(sizes) == 2 and math.gcd(*sizes) % size == 0:
        return d.node(operator, x, blocksize=size)
    raise UnfitError


def expand(d, operator, x):
    grown = [d.random.randint(1, 5) if axis and size == 1 else 1 for axis, size in enumerate(d.shape(x))]
    if max(grown) == 1:
        raise UnfitError
    return d.node(operator, x, grown)


def gather(d, operator, x):
    axis = _axis(d, x)
    size = d.shape(x)[axis]
    return d.node(operator, x, d.random.choices(range(-size, size), k=d.random.randint(1, 9)), axis=axis)


def pad(d, operator, x):
    mode = d.random.choice(["constant", "constant", "constant", "edge", "reflect", "wrap"])
    most = [3 if mode == "constant" else min(3, size - 1) for size in d.shape(x)]
    most[:2] = [0, *(each * d.chance(0.3) for each in most[1:2])]
    fill = [d.random.uniform(-2, 2)] * (mode == "constant" and d.chance(0.4))
    return d.node(operator, x, [d.random.randint(0, each) for each in most * 2], *fill, mode=mode)


def slice_(d, operator, x):
    axes, limits = sorted({_axis(d, x) for _ in range(3)}), []
    for axis in axes:
        size, step = d.shape(x)[axis], d.random.choice([1, 1, 1, 2, 3, -1, -2])
        first, last = d.random.randint(0, size // 3), size - 1 - d.random.randint(0, size // 3)
        limits.append((first, last + 1, step) if step > 0 else (last, first - size - 1, step))
    starts, ends, steps = map(list, zip(*limits, strict=True))
    return d.node(operator, x, starts, ends, axes, steps)


def split(d, operator, x):
    axis = _axis(d, x)
    size = d.shape(x)[axis]
    cuts = sorted({0, size, *d.random.choices(range(size), k=2)})
    sizes = [end - start for start, end in itertools.pairwise(cuts)]
    return d.node(operator, x, sizes, axis=axis, results=len(sizes))


def tile(d, operator, x):
    return d.node(operator, x, [1, *(d.random.choice([1, 1, 2, 3]) for _ in d.shape(x)[1:])])


def resize(d, operator, x):
    channels, sizes = image_shape(d, x)
    wanted = [d.random.choice([2 * size, 2 * size, d.random.randint(1, 3 * size)]) for size in sizes]
    options = {
        "coordinate_transformation_mode": d.random.choice(["asymmetric", "half_pixel", "align_corners"]),
        "nearest_mode": d.random.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    return d.node(operator, x, "", "", [1, channels, *wanted], mode="nearest", **options)


def reshape(d, operator, x):
    """A channel shuffle, or any image of as many elements."""
    if d.chance(0.4):
        channels, sizes = image_shape(d, x)
        grouped = d.node(operator, x, [1, _divisor(d, channels), -1, *sizes])
        shuffled = d.node("Transpose", grouped, perm=[0, 2, 1, *range(3, 3 + len(sizes))])
        return d.node(operator, shuffled, [1, channels, *sizes])
    channels = _divisor(d, d.values[x].size)
    return d.node(operator, x, [1, channels, _divisor(d, d.values[x].size // channels), -1])


def view(d, operator, x):
    shape = d.shape(x)
    match operator:
        case "Flatten":
            return d.node(operator, x, axis=_axis(d, x))
        case "Transpose":
            return d.node(operator, x, perm=[0, *d.random.sample(range(1, len(shape)), len(shape) - 1)])
        case "Squeeze" if 1 in shape[1:]:
            return d.node(operator, x, [shape.index(1, 1)])
        case "Unsqueeze" if len(shape) < 5:
            return d.node(operator, x, [d.random.randint(0, len(shape))])
        case "Identity" | "Dropout":
            return d.node(operator, x)
    raise UnfitError


RECIPES = {
    "Concat": concat,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), blocks),
    "Expand": expand,
    "Gather": gather,
    "Pad": pad,
    "Slice": slice_,
    "Split": split,
    "Tile": tile,
    "Resize": resize,
    "Reshape": reshape,
    **dict.fromkeys(("Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity", "Dropout"), view),
}
