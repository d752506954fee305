"""One channel of an image, as a signal to measure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._affine import Frames
from ..._cells.rings import Signal
from ..._checks import check_key, examples
from ..._spots.grid import Box
from ..frames import between, finest, frames_of


def _channels(image: Any) -> list[str]:
    return [str(name) for name in finest(image).coords["c"].to_numpy()]


def image_with(sdata: Any, image: str | None, channel: Any) -> str:
    """Return the name of the image that has a channel."""
    if image is not None:
        check_key("image", image, list(sdata.images), "sdata.images")
        return image
    channels = {name: _channels(element) for name, element in sdata.images.items()}
    found = [name for name in channels if str(channel) in channels[name]] or list(channels)
    if len(found) != 1:
        listed = "; ".join(f"{name} ({examples(channels[name])})" for name in found) or "none"
        raise ValueError(f"Pass image= with the image that has channel={channel!r}. The images are: {listed}.")
    return found[0]


def channel_signal(sdata: Any, name: str, channel: Any, target: Frames) -> Signal:
    """Return a channel at full resolution, placed in the units of `target`."""
    element = sdata.images[name]
    pixels, channels = finest(element), _channels(element)
    if pixels.dims != ("c", "y", "x"):
        raise ValueError(f"images[{name!r}] has the axes {examples(pixels.dims)}. Project it to (c, y, x) first.")
    if str(channel) not in channels and isinstance(channel, int) and 0 <= channel < len(channels):
        channel = channels[channel]
    check_key("channel", str(channel), channels, f"images[{name!r}]")
    plane = pixels.data[channels.index(str(channel))]

    def read(box: Box) -> NDArray[np.float64]:
        return np.asarray(plane[box.y0 : box.y1, box.x0 : box.x1].compute(scheduler="synchronous"), float)

    return (
        read,
        Box(0, plane.shape[0], 0, plane.shape[1]),
        between(frames_of(element), target, f"images[{name!r}]"),
        1024,
    )
