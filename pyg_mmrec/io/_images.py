"""Image files as 8-bit RGB."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

_UNSIGNED, _WHITE_IS_ZERO = (1,), 0  # Values of the last two TIFF tags.


def read_image(path: Path) -> Image.Image | None:
    """Returns the upright image on a white background, or None if it is unreadable."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255.
                image = _reduce_bit_depth(image, getattr(file, "tag_v2", {}))
            image = image.convert("RGBA")
    except Exception:  # Pillow's decoders raise errors of every kind.
        return None
    background = Image.new("RGB", image.size, "white")
    background.paste(image, mask=image)
    return background


def _reduce_bit_depth(image: Image.Image, tags: Mapping[int, Any]) -> Image.Image:
    """Converts one channel of wide integers or floats to 8-bit grey with alpha."""
    pixels = np.asarray(image)
    if image.mode == "I" and tags and tags.get(SAMPLEFORMAT, _UNSIGNED) == _UNSIGNED:
        pixels = pixels.view(np.uint32)  # Pillow has only a signed 32-bit mode.
    is_opaque = np.isfinite(pixels) & (pixels != image.info.get("transparency"))
    values = np.where(is_opaque, pixels, 0).astype(np.float64)
    low, high = min(values.min(), 0), max(values.max(), 1)
    if low == 0 and high > 1 and np.array_equal(values, values.round()):
        # Integers are often stored in a wider type than their range needs.
        depths = 8, 16, 31, 32, *tags.get(BITSPERSAMPLE, ())
        depth = min((n for n in depths if high < 2**n), default=int(high).bit_length())
        grey = values // 2.0 ** (depth - 8)
    else:
        grey = ((values - low) / (high - low) * 255).round()
    if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        grey = 255 - grey
    return Image.fromarray(np.dstack([grey, is_opaque * 255]).astype(np.uint8))
