"""Networks with one output: MLPerf Tiny, the ImageNet classifiers and MobileFaceNet."""

from ..graph import Graph
from .builder import Builder

# Channels and stride of each depthwise-separable block.
MOBILENET_V1 = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
]
# Of each inception module: the 1x1 branch, the two layers of the 3x3 and 5x5 branches, the pooled branch.
INCEPTION_STAGES = [
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
]


def separable(net: Builder, channels: int, stride: int = 1) -> str:
    net.depthwise(3, stride)
    return net.conv(channels)


def inverted_residual(net: Builder, expanded: int, channels: int, stride: int = 1) -> str:
    net.conv(expanded)
    net.depthwise(3, stride)
    return net.conv(channels, act="linear")


def keyword_spotting() -> Graph:
    net = Builder((49, 10, 1), "same")
    net.conv(64, (10, 4), 2)
    for _ in range(4):
        separable(net, 64)
    net.average_pool()
    return net.graph(net.dense(12))


def wake_words() -> Graph:
    net = Builder((96, 96, 3), "same")
    net.conv(8, 3, 2)
    for channels, stride in MOBILENET_V1:
        separable(net, channels // 4, stride)
    net.average_pool()
    return net.graph(net.dense(2))


def resnet8() -> Graph:
    net = Builder((32, 32, 3), "same")
    x = net.conv(16, 3)
    for channels, stride in (16, 1), (32, 2), (64, 2):
        net.conv(channels, 3, stride)
        branch = net.conv(channels, 3, act="linear")
        x = net.add(x if stride == 1 else net.conv(channels, 1, stride, "linear", x=x), branch, "relu")
    net.average_pool()
    return net.graph(net.dense(10))


def autoencoder() -> Graph:
    net = Builder((1, 1, 640))
    for channels in *[128] * 4, 8, *[128] * 4:
        net.dense(channels, "relu")
    return net.graph(net.dense(640))


def mobilenet_v1() -> Graph:
    net = Builder((224, 224, 3), "same")
    net.conv(32, 3, 2)
    for channels, stride in MOBILENET_V1:
        separable(net, channels, stride)
    net.mean()
    return net.graph(net.dense(1000))


def mobilenet_v2() -> Graph:
    net = Builder((224, 224, 3), "same")
    net.conv(32, 3, 2)
    net.depthwise()
    net.conv(16, act="linear")
    for channels, blocks, stride in (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1):
        x = inverted_residual(net, 6 * net.shape()[2], channels, stride)
        for _ in range(blocks - 1):
            x = net.add(x, inverted_residual(net, 6 * channels, channels))
    net.conv(1280)
    net.mean()
    return net.graph(net.dense(1000))


def resnet18() -> Graph:
    net = Builder((224, 224, 3))
    net.conv(64, 7, 2)
    x = net.max_pool(3, 2, (1, 1, 0, 0))
    for channels, stride in (64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1):
        shortcut = x if stride == 1 else net.conv(channels, 1, stride, "linear")
        net.conv(channels, 3, stride, x=x)
        x = net.add(shortcut, net.conv(channels, 3, act="linear"), "relu")
    net.mean()
    return net.graph(net.scores(1000))


def resnet50() -> Graph:
    """As first published, with the stride in a block's first 1x1 convolution."""
    net = Builder((224, 224, 3))
    net.conv(64, 7, 2)
    x = net.max_pool(3, 2, "same")
    for channels, blocks, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            stride = 1 if block else first_stride
            shortcut = x if block else net.conv(4 * channels, 1, stride, "linear")
            net.conv(channels, 1, stride, x=x)
            net.conv(channels, 3)
            x = net.add(shortcut, net.conv(4 * channels, act="linear"), "relu")
    net.mean()
    return net.graph(net.scores(1000))


def vgg_features(net: Builder) -> list[str]:
    """VGG16's five stages. Gives the input of each pooling."""
    pooled = []
    for channels, layers in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(layers):
            net.conv(channels, 3)
        pooled.append(net.last)
        net.max_pool(2, 2, "same")
    return pooled


def vgg16() -> Graph:
    net = Builder((224, 224, 3))
    vgg_features(net)
    net.dense(4096, "relu")
    net.dense(4096, "relu")
    return net.graph(net.scores(1000))


def squeezenet() -> Graph:
    """Version 1.1."""
    net = Builder((227, 227, 3), "same")
    net.conv(64, 3, 2, padding="valid")
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        net.max_pool(3, 2, "valid" if net.shape()[0] % 2 else "same")
        for channels in stage:
            x = net.conv(channels)
            net.concat(net.conv(4 * channels), net.conv(4 * channels, 3, x=x))
    net.conv(1000)
    return net.graph(net.mean())


def googlenet_stem() -> Graph:
    """GoogLeNet is three graphs, since the CPU runs its two local response normalizations."""
    net = Builder((224, 224, 3))
    net.conv(64, 7, 2)
    return net.graph(net.max_pool(3, 2, "same"))


def googlenet_middle() -> Graph:
    net = Builder((56, 56, 64))
    net.conv(64)
    return net.graph(net.conv(192, 3))


def googlenet_inceptions() -> Graph:
    net = Builder((56, 56, 192), "same")
    for stage in INCEPTION_STAGES:
        x = net.max_pool(3, 2)
        for plain, narrow3, wide3, narrow5, wide5, pooled in stage:
            x = net.concat(
                net.conv(plain),
                net.conv(wide3, 3, x=net.conv(narrow3, x=x)),
                net.conv(wide5, 5, x=net.conv(narrow5, x=x)),
                net.conv(pooled, x=net.max_pool(3, 1, x=x)),
            )
    net.mean()
    return net.graph(net.scores(1000))


def mobilefacenet() -> Graph:
    net = Builder((112, 96, 3), activation="leaky")
    net.conv(64, 3, 2)
    net.depthwise()
    for expanded, channels, residuals in (128, 64, 4), (256, 128, 6), (512, 128, 2):
        x = inverted_residual(net, expanded, channels, 2)
        for _ in range(residuals):
            x = net.add(x, inverted_residual(net, 2 * channels, channels))
    net.conv(512)
    net.depthwise((7, 6), act="linear", padding="valid")
    return net.graph(net.scores(128))
