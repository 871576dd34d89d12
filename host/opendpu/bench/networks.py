"""The benchmarks' graphs by name: the operators and shapes that the compiler makes of the real models."""

from collections.abc import Callable
from functools import partial

from .. import layers
from ..graph import Graph, Window
from . import classifiers, detectors

Build = Callable[[], Graph]
# M, N, K
GEMM_SHAPES = [
    (1, 1000, 1000),
    (17, 33, 65),
    (8, 1024, 1024),
    (100, 100, 100),
    (256, 256, 256),
    (1000, 10, 1000),
    (512, 512, 512),
    (1024, 1024, 64),
    (64, 64, 4096),
    (4096, 4096, 256),
]


def gemm(m: int, n: int, k: int) -> Graph:
    """As `Context.gemm` has it: both int8 operands come at run time, and the result is int32."""
    return layers.convolution((m, 1, k), n, Window(), None, None)


# A network's graphs, in order. There are several where the CPU runs layers between them.
STAGES: dict[str, tuple[Build, ...]] = {
    "kws": (classifiers.keyword_spotting,),
    "vww": (classifiers.wake_words,),
    "resnet8": (classifiers.resnet8,),
    "autoencoder": (classifiers.autoencoder,),
    "mobilenet-v1": (classifiers.mobilenet_v1,),
    "mobilenet-v2": (classifiers.mobilenet_v2,),
    "resnet18": (classifiers.resnet18,),
    "resnet50": (classifiers.resnet50,),
    "vgg16": (classifiers.vgg16,),
    "squeezenet": (classifiers.squeezenet,),
    "yolov3-tiny": (detectors.yolov3_tiny,),
    "yolov3": (detectors.yolov3,),
    "yolov3-spp": (partial(detectors.yolov3, pyramid_pooling=True),),
    "googlenet": (classifiers.googlenet_stem, classifiers.googlenet_middle, classifiers.googlenet_inceptions),
    "mobilenet-ssd": (detectors.mobilenet_ssd,),
    "mobilefacenet": (classifiers.mobilefacenet,),
    "segnet": (
        detectors.segnet_encoder,
        *(partial(detectors.segnet_decoder, n) for n in range(len(detectors.SEGNET_DECODER))),
    ),
    "yolo-fastest": (detectors.yolo_fastest,),
    "rfb-320": (detectors.rfb320,),
    "fastestdet": (detectors.fastestdet,),
    **{f"gemm-{m}x{n}x{k}": (partial(gemm, m, n, k),) for m, n, k in GEMM_SHAPES},
}
