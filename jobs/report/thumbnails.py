"""The questions' images, made small enough for the page to hold."""

import base64
import io
from collections.abc import Sequence

from ..store.contents.images import read_image
from ..store.storage.folder import Folder

_SIDES = ((100, 1024), (300, 640))
"""Each pair is a number of images, and the longest side in pixels for up to that many."""
_LEAST_SIDE = 384


def thumbnails(folder: Folder, names: Sequence[str], budget: int) -> dict[str, str]:
    """Return WebP files in base64, by name, for as many of the first images as fit the budget."""
    names, packed = list(dict.fromkeys(names)), {}
    side = next((side for most, side in _SIDES if len(names) <= most), _LEAST_SIDE)
    for name in names:
        try:
            image = read_image(folder, name).pixels()
        except OSError:  # the page names the file instead
            continue
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "WEBP", quality=75, method=2)
        text = base64.b64encode(file.getvalue()).decode()
        if (budget := budget - len(text)) < 0:
            break
        packed[name] = text
    return packed
