"""The ways in which sign classifiers usually want their images, as variations of one another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from physattack.preprocessing.colours import Channels, Equalisation, Equalise, EqualisedChannel
from physattack.preprocessing.resizing import Resize
from physattack.preprocessing.steps import Preprocessing

# Scale, mean and std, in RGB order.
_VALUES: tuple[tuple[float, tuple[float, ...], tuple[float, ...]], ...] = (
    (1, (0.0,), (1.0,)),
    (255, (0.0,), (1.0,)),
    (1, (0.5,), (0.5,)),
    (1, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet
    (1, (0.3403, 0.3121, 0.3214), (0.2724, 0.2608, 0.2669)),  # GTSRB
    (1, (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),  # CIFAR-10
    (1, (0.5,), (1.0,)),
    (255, (123.68, 116.779, 103.939), (1.0,)),  # Caffe and Keras's VGG
)
_LUMA_AND_CHROMA: tuple[Channels, ...] = ("yuv", "ycrcb", "ycbcr")
_IMAGENET_CROP = 224 / 256


def encodings(shape: Preprocessing) -> Iterator[Preprocessing]:
    """Colour spaces and normalisations, the plainest first."""
    for scale, mean, std in _VALUES:
        if shape.channels == "gray":
            level, spread = (round(sum(values) / len(values), 4) for values in (mean, std))
            yield replace(shape, scale=scale, mean=(level,), std=(spread,))
            continue
        yield replace(shape, channels="rgb", scale=scale, mean=mean, std=std)
        yield replace(shape, channels="bgr", scale=scale, mean=mean[::-1], std=std[::-1])
        for channels in _LUMA_AND_CHROMA if len(mean) == 1 else ():
            yield replace(shape, channels=channels, scale=scale, mean=mean, std=std)


def equalisations(way: Preprocessing) -> Iterator[Preprocessing]:
    channels = get_args(EqualisedChannel) if way.channels in ("rgb", "bgr") else ("luma",)
    for method in get_args(Equalise):
        yield from (replace(way, equalisation=Equalisation(method, own)) for own in channels)


def margins(way: Preprocessing) -> list[Preprocessing]:
    return [replace(way, margin=margin) for margin in (0.1, 0.05, 0.0, 0.2)]


def resizes(way: Preprocessing) -> list[Preprocessing]:
    return [replace(way, resize=method) for method in get_args(Resize)]


def fittings(way: Preprocessing) -> list[Preprocessing]:
    """Stretched, letterboxed in black or grey, or cropped as ImageNet's models are."""
    size = way.input_size
    plain = replace(
        way, size=size, letterbox="none", padding=Preprocessing.padding, shorter_side=False,
        centre_crop=None,
    )  # fmt: skip
    side = round(max(size) / _IMAGENET_CROP)
    cropped = replace(plain, size=(side, side), centre_crop=size)
    return [
        plain,
        *(replace(plain, letterbox="centre", padding=level) for level in (0, 114)),
        *(replace(cropped, shorter_side=in_proportion) for in_proportion in (True, False)),
    ]
