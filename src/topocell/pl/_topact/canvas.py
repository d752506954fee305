"""Drawing a result's rasters in the element's units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.transforms import Affine2D
from matplotlib_scalebar.scalebar import ScaleBar
from numpy.typing import NDArray

from ..._affine import image_bounds
from ..._data.spots import keys as names
from ..._data.spots.result import Result
from ..._spots.grid import Box
from .._common import axes

_MOST_PIXELS_A_SIDE = 2000


@dataclass(frozen=True)
class Canvas:
    """The part of a result that is drawn, thinned to what a figure can show."""

    result: Result
    box: Box
    step: int
    ax: Axes

    @classmethod
    def of(cls, result: Result, crop: Sequence[float] | None, ax: Axes | None) -> "Canvas":
        """Check the crop, and make axes if there are none."""
        box = result.box_of(crop)
        if not box.area:
            x0, x1, y0, y1 = image_bounds(result.pixel_to_units, 0, result.box.x1, 0, result.box.y1)
            raise ValueError(
                f"crop={crop!r} lies outside the slide, whose bounds are ({x0:g}, {y0:g}, {x1:g}, {y1:g})."
            )
        return cls(result, box, -(-max(box.shape) // _MOST_PIXELS_A_SIDE), axes(ax, (7.5, 5.5)))

    def raster(self, field: str) -> NDArray:
        """Return one of the result's rasters."""
        return self.result.raster(field, self.box, self.step)

    def draw(self, image: NDArray, *, scalebar: bool, microns_per_unit: float | None, **style: Any) -> AxesImage:
        """Draw an image with y downwards, as a microscope shows it."""
        ax, box, matrix = self.ax, self.box, self.result.pixel_to_units
        extent = (box.x0, box.x0 + image.shape[1] * self.step, box.y0 + image.shape[0] * self.step, box.y0)
        drawn = ax.imshow(image, extent=extent, transform=Affine2D(matrix) + ax.transData, **style)
        x0, x1, y0, y1 = image_bounds(matrix, box.x0, box.x1, box.y0, box.y1)
        ax.set(xlim=(x0, x1), ylim=(y1, y0), aspect="equal")
        ax.ticklabel_format(useOffset=False, style="plain")
        ax.tick_params(labelsize="small")
        unit = str(self.result.grid.get(names.UNIT, ""))
        ax.set(xlabel=f"x ({unit})" if unit else "x", ylabel=f"y ({unit})" if unit else "y")
        if scalebar:
            ax.add_artist(scale_bar(microns_per_unit or self.result.grid.get(names.MICRONS_PER_UNIT), unit))
        return drawn


def scale_bar(microns_per_unit: float | None, unit: str) -> ScaleBar:
    style = {"location": "lower right", "box_alpha": 0.85, "font_properties": {"size": "small"}}
    if microns_per_unit:
        return ScaleBar(float(microns_per_unit), "um", **style)

    def in_own_units(value: float, prefixed: str) -> str:
        thousands = "pkMGT".index(prefixed[0])
        return f"{value * np.power(1000.0, thousands):,.10g} {unit or 'units'}"

    return ScaleBar(1, "px", "pixel-length", scale_formatter=in_own_units, **style)
