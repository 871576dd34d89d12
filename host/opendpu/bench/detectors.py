"""Networks with outputs over the picture: the detectors, up to their box decoding, and SegNet."""

from ..graph import Graph, Shape
from .builder import Builder
from .classifiers import MOBILENET_V1, inverted_residual, separable, vgg_features

YOLO_CHANNELS = 3 * (5 + 80)
# The input of each stretch of SegNet's decoder, and the channels of its convolutions.
SEGNET_DECODER: list[tuple[Shape, tuple[int, ...]]] = [
    ((23, 30, 512), (512, 512, 512)),
    ((45, 60, 512), (512, 512, 256)),
    ((90, 120, 256), (256, 256, 128)),
    ((180, 240, 128), (128, 64)),
    ((360, 480, 64), (64, 12)),
]


def _yolo_head(net: Builder, channels: int) -> str:
    net.conv(channels, 3)
    return net.conv(YOLO_CHANNELS, act="linear")


def _pyramid_pooling(net: Builder, *sizes: int) -> None:
    x = net.last
    net.concat(*reversed([net.max_pool(size, 1, x=x) for size in sizes]), x)


def yolov3_tiny() -> Graph:
    net = Builder((416, 416, 3), "same", "leaky")
    for channels in 16, 32, 64, 128, 256:
        fine = net.conv(channels, 3)
        net.max_pool(2, 2)
    net.conv(512, 3)
    net.max_pool(2, 1)
    net.conv(1024, 3)
    neck = net.conv(256)
    coarse = _yolo_head(net, 512)
    net.concat(net.upsample(net.conv(128, x=neck)), fine)
    return net.graph(coarse, _yolo_head(net, 256))


def yolov3(pyramid_pooling: bool = False) -> Graph:
    net = Builder((416, 416, 3), activation="leaky")
    net.conv(32, 3)
    features: dict[int, str] = {}
    outputs: list[str] = []
    for channels, blocks in (64, 1), (128, 2), (256, 8), (512, 8), (1024, 4):
        x = net.conv(channels, 3, 2)
        for _ in range(blocks):
            net.conv(channels // 2)
            x = features[channels] = net.add(net.conv(channels, 3), x)
    for channels in 1024, 512, 256:
        net.conv(channels // 2)
        net.conv(channels, 3)
        net.conv(channels // 2)
        if pyramid_pooling and not outputs:
            _pyramid_pooling(net, 5, 9, 13)
            net.conv(channels // 2)
        net.conv(channels, 3)
        neck = net.conv(channels // 2)
        outputs.append(_yolo_head(net, channels))
        if channels > 256:
            net.concat(net.upsample(net.conv(channels // 4, x=neck)), features[channels // 2])
    return net.graph(*outputs)


def yolo_fastest() -> Graph:
    """Version 1.1."""
    net = Builder((320, 320, 3), activation="leaky")

    def head() -> str:
        for _ in range(2):
            net.depthwise(5)
            net.conv(net.shape()[2], act="linear")
        return net.conv(YOLO_CHANNELS, act="linear")

    net.conv(8, 3, 2)
    # Of each stage: its first block's expansion and stride, its channels, the others' expansion and count.
    for first, stride, channels, expanded, residuals in (
        (8, 1, 4, 8, 1),
        (24, 2, 8, 32, 2),
        (32, 2, 8, 48, 2),
        (48, 1, 16, 96, 4),
        (96, 2, 24, 136, 4),
        (136, 2, 48, 224, 5),
    ):
        fine = net.last
        x = inverted_residual(net, first, channels, stride)
        for _ in range(residuals):
            x = net.add(inverted_residual(net, expanded, channels), x)
    _pyramid_pooling(net, 3, 5, 9)
    neck = net.conv(96)
    coarse = head()
    net.upsample(neck)
    net.concat(net.lookup(), fine)
    return net.graph(coarse, head())


def mobilenet_ssd() -> Graph:
    net = Builder((300, 300, 3))
    net.conv(32, 3, 2)
    blocks = [separable(net, channels, stride) for channels, stride in MOBILENET_V1]
    features = [blocks[10], blocks[12]]
    for channels in 512, 256, 256, 128:
        net.conv(channels // 2)
        features.append(net.conv(channels, 3, 2))
    heads = zip(features, (3, 6, 6, 6, 6, 6), strict=True)
    return net.graph(*(net.conv(boxes * each, act="linear", x=x) for x, boxes in heads for each in (4, 21)))


def rfb320() -> Graph:
    net = Builder((240, 320, 3))
    outputs: list[str] = []

    def heads(x: str, boxes: int) -> None:
        outputs.extend(net.conv(boxes * each, act="linear", x=net.depthwise(x=x)) for each in (2, 4))

    net.conv(16, 3, 2)
    for channels, stride in (32, 1), (32, 2), (32, 1), (64, 2), (64, 1), (64, 1):
        x = separable(net, channels, stride)
    branches = []
    for widths, dilation in ((16,), 2), ((16,), 3), ((12, 16), 5):
        net.conv(8, act="linear", x=x)
        for channels in widths:
            net.conv(channels, 3)
        branches.append(net.conv(16, 3, act="linear", dilation=dilation))
    net.concat(*branches)
    x = net.add(net.conv(64, act="linear"), net.conv(64, act="linear", x=x), "relu")
    heads(x, 3)
    for channels, blocks in (128, 2), (256, 1):
        net.conv(channels, x=net.depthwise(3, 2, x=x))
        for _ in range(blocks):
            x = separable(net, channels)
        heads(x, 2)
    net.conv(64, x=x)
    x = separable(net, 256, 2)
    return net.graph(*outputs, *(net.conv(3 * each, 3, act="linear", x=x) for each in (2, 4)))


def fastestdet() -> Graph:
    net = Builder((352, 352, 3))

    def branch(x: str, channels: int, stride: int) -> str:
        net.conv(channels, x=x)
        net.depthwise(3, stride, "linear")
        return net.conv(channels)

    def depthwise_chain(x: str, length: int) -> str:
        for _ in range(length):
            x = net.depthwise(5, x=x)
        return x

    net.conv(24, 3, 2)
    x, features = net.max_pool(3, 2), []
    for half, shuffles in (24, 3), (48, 7), (96, 3):
        x = net.concat(net.conv(half, x=net.depthwise(3, 2, "linear")), branch(x, half, 2))
        for _ in range(shuffles):
            even, odd = (net.pick(range(start, 2 * half, 2), x) for start in (0, 1))
            x = net.concat(even, branch(odd, half, 1))
        features.append(x)
    coarse = net.upsample()
    net.pad(features[0])
    net.concat(net.mean(3, 2), features[1], coarse)
    x = net.conv(96)
    net.concat(*(depthwise_chain(x, length) for length in (1, 2, 3)))
    net.add(x, net.conv(96, act="linear"), "relu")
    x = net.conv(96)
    net.conv(1, act="linear", x=depthwise_chain(x, 1))
    return net.graph(net.lookup(), *(net.conv(n, act="linear", x=depthwise_chain(x, 1)) for n in (4, 80)))


def segnet_encoder() -> Graph:
    """The CPU finds where each maximum was, and unpools. So the inputs of the poolings are outputs too."""
    net = Builder((360, 480, 3))
    return net.graph(*vgg_features(net), net.last)


def segnet_decoder(stretch: int) -> Graph:
    shape, widths = SEGNET_DECODER[stretch]
    net = Builder(shape)
    for channels in widths:
        net.conv(channels, 3, act="linear" if channels == 12 else "relu")
    return net.graph()
